"""Every setting of a training run, declared once with its limits and its meaning."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal


def setting(default: Any, meaning: str, low: float | None = None, high: float | None = None, auto: bool = False) -> Any:
    """A field with inclusive limits. With `auto`, the number 0 means that the pilot chooses."""
    return field(default=default, metadata={"meaning": meaning, "low": low, "high": high, "auto": auto})


Activation = Literal["auto", "silu", "swiglu", "gelu", "relu", "tanh"]
Estimator = Literal["auto", "plain", "antithetic", "sobol", "tails", "wide", "radial", "spherical"]
Scheme = Literal["auto", "exact", "euler", "richardson"]


def completed(stored: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the values that a file implies if it was written before a setting existed."""
    return {"time_weighting": "none"} | stored


@dataclass(frozen=True)
class Settings:
    """The defaults are the `fast` recipe."""

    architecture: Literal["multilevel", "feedforward"] = setting("multilevel", "Definition 1, or its baseline")
    levels: int = setting(0, "L; level l has 2^l blocks, and the feed-forward network 2^L", 1, 7, auto=True)
    factor: float = setting(0, "q; the width is q times the number of inputs", 0.001, 1024, auto=True)
    residual: bool = setting(True, "χ; feeds each level from the one above")
    norm: Literal["none", "batch", "layer"] = setting("none", "the norm layer in each block")
    activation: Activation = setting(
        "auto", "the activation in each block; in `swiglu` half of the units gate the others"
    )
    bias: bool = setting(True, "gives the hidden linear maps a bias")
    features: Literal["auto", "inputs", "squares"] = setting("auto", "`squares` appends the squared inputs")
    time_features: bool = setting(True, "appends √t and log t, in which a kink spreads smoothly")
    output: Literal["auto", "raw", "scaled", "softplus"] = setting(
        "auto", "`scaled` standardises u; `softplus` also keeps it positive"
    )

    estimator: Estimator = setting("auto", "the unbiased rule that turns paths into a label")
    paths: int = setting(0, "paths per label, rounded to what the estimator allows", 1, 65536, auto=True)
    noise_sharing: int = setting(32, "points that use one draw of the noise", 1, 1024)
    scheme: Scheme = setting("auto", "the exact sampler, Euler-Maruyama, or its extrapolation")
    euler_steps: int = setting(0, "time steps per path", 1, 4096, auto=True)

    optimizer: Literal["soap", "adamw", "sgd", "muon"] = setting("soap", "the optimizer")
    batch_size: int = setting(0, "points per step, over all processes of a trial", 2, 2**22, auto=True)
    learning_rate: float = setting(0, "the rate after warm-up", 1e-12, 1e12, auto=True)
    momentum: float = setting(0.95, "SGD's and Muon's momentum; β1 of AdamW and SOAP", 0, 0.9999)
    weight_decay: float = setting(0.0, "the weight decay", 0, 100)
    lr_decay: float = setting(0.6, "multiplies the rate after every `patience` steps", 1e-6, 1)
    patience: int = setting(400_000, "steps between two decays", 1, 10**9)
    patience_horizon: int = setting(1_000_000, "a budget below this shrinks `patience` in proportion", 1, 10**9)
    warmup: float = setting(0.01, "share of the budget over which the rate rises", 0, 1)
    anneal: float = setting(0.9, "share of the budget, at its end, over which the rate falls to zero", 0, 1)
    first_dip: float = setting(
        0,
        "share of the budget at which the rate first dips to zero; `auto` is ASHA's first rung, and 1 is never",
        1e-3,
        1,
        auto=True,
    )
    dip_spacing: float = setting(
        0, "each dip is this many times later than the last; `auto` follows ASHA", 1.5, 1000, auto=True
    )
    average: float = setting(0.05, "share of the steps so far that the scored weights average over", 0, 1)
    loss_weighting: float = setting(2.0, "k; the squared loss is weighted by 1/(1+|prediction|)^k", 0, 2)
    time_weighting: Literal["auto", "none", "inverse"] = setting(
        "auto", "`inverse` weights the loss by 1/(0.1 + t/T), as a label's variance grows with t"
    )

    precision: Literal["auto", "fp32", "tf32", "bf16"] = setting("auto", "arithmetic of the hidden layers")
    polish: float = setting(
        0.25, "share of the budget, at its end, in which bf16 gives way to fp32, or tf32 on a GPU", 0, 1
    )
    compiler: Literal["auto", "eager", "inductor"] = setting("auto", "`inductor` runs torch.compile on the loss")
    seed: int = setting(0, "seeds the weights and the training data", 0, 2**31)

    def patience_for(self, steps: int) -> int:
        return max(1, math.ceil(self.patience * min(steps, self.patience_horizon) / self.patience_horizon))
