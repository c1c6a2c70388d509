"""A small vocabulary over llvmlite: functions of a row of integers, loops, and loads and stores of vectors."""

import ctypes
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

FLOAT, INDEX, WHOLE, TRUTH = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.IntType(1)
SIGNATURE = ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()])
_numbers, _compiling = itertools.count(), threading.Lock()


def vector_width(size: int = 4) -> int:
    """Floats of so many bytes in this processor's widest register; 0 without masked loads and fused multiply-adds."""
    features = _features()
    return (64 if "+avx512f" in features else 32 if "+avx2" in features and "+fma" in features else 0) // size


class Value:
    """An integer, a float or a vector in the function that is being written. Python's operators write instructions."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw

    @property
    def is_float(self) -> bool:
        return bool(getattr(self.raw.type, "element", self.raw.type) == self.code.real)

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else Value(self.code, ir.Constant(self.raw.type, other))

    def _binary(self, name: str, other: "Value | float", flipped: bool = False) -> "Value":
        operands = [self.raw, self.like(other).raw][:: -1 if flipped else 1]
        builder = self.code.builder
        if name in ("<", ">", "<=", ">=", "=="):
            raw = (builder.fcmp_ordered if self.is_float else builder.icmp_signed)(name, *operands)
        elif self.is_float:
            raw = getattr(builder, f"f{name}")(*operands, flags=["contract"])
        else:
            raw = getattr(builder, {"div": "sdiv"}.get(name, name))(*operands)
        return Value(self.code, raw)

    def equals(self, other: "Value | float") -> "Value":
        return self._binary("==", other)

    def convert(self, instruction: str, kind: Any) -> "Value":
        kind = ir.VectorType(kind, self.raw.type.count) if isinstance(self.raw.type, ir.VectorType) else kind
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, kind))

    def where(self, a: "Value | float", b: "Value | float") -> "Value":
        """For truth values: a where they hold, else b. Two plain numbers count as floats."""
        model = a if isinstance(a, Value) else b if isinstance(b, Value) else self.convert("uitofp", self.code.real)
        return Value(self.code, self.code.builder.select(self.raw, model.like(a).raw, model.like(b).raw))

    def intrinsic(self, name: str) -> "Value":
        return self.code.call(f"llvm.{name}.{self.code.suffix}", self.raw.type, self)

    __add__ = __radd__ = lambda self, other: self._binary("add", other)
    __mul__ = __rmul__ = lambda self, other: self._binary("mul", other)
    __sub__, __rsub__ = (lambda s, other: s._binary("sub", other)), (lambda s, other: s._binary("sub", other, True))
    __truediv__, __rtruediv__ = (lambda s, other: s._binary("div", other)), (lambda s, o: s._binary("div", o, True))
    __lshift__, __rshift__ = (lambda s, other: s._binary("shl", other)), (lambda s, other: s._binary("ashr", other))
    __lt__, __gt__ = (lambda s, other: s._binary("<", other)), (lambda s, other: s._binary(">", other))
    __ge__ = lambda self, other: self._binary(">=", other)  # noqa: E731


class Code:
    """One function. Its argument is a row of 64-bit integers, which hold sizes, addresses and bit patterns."""

    def __init__(self, width: int, size: int = 4) -> None:
        """Its vectors hold `width` floats of `size` bytes."""
        self.width, self.size, self.suffix = width, size, f"v{width}f{8 * size}"
        self.real, self.bits = (FLOAT, WHOLE) if size == 4 else (ir.DoubleType(), INDEX)
        self.vector = ir.VectorType(self.real, width)
        self.module = ir.Module()
        self.function = ir.Function(self.module, SIGNATURE, f"native_{next(_numbers)}")
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def index(self, number: int) -> Value:
        return Value(self, ir.Constant(INDEX, number))

    def constant(self, number: float) -> Value:
        return Value(self, ir.Constant(self.vector, ctypes.c_float(number).value if self.size == 4 else number))

    def arguments(self, count: int) -> list[Value]:
        row = self.function.args[0]
        return [Value(self, self.builder.load(self.builder.gep(row, [self.index(n).raw]))) for n in range(count)]

    def call(self, name: str, result: Any, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.raw.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return Value(self, self.builder.call(function, [argument.raw for argument in arguments]))

    def pointer(self, address: Value, kind: Any) -> Any:
        return self.builder.inttoptr(address.raw, kind.as_pointer())

    def scalar(self, address: Value, kind: Any = None) -> Value:
        return Value(self, self.builder.load(self.pointer(address, kind or self.real)))

    def set_scalar(self, value: Value, address: Value) -> None:
        self.builder.store(value.raw, self.pointer(address, value.raw.type))

    def spread(self, scalar: Value) -> Value:
        empty = ir.Constant(ir.VectorType(scalar.raw.type, self.width), ir.Undefined)
        first = self.builder.insert_element(empty, scalar.raw, WHOLE(0))
        return Value(self, self.builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(WHOLE, self.width), 0)))

    def shuffle(self, a: Value, b: Value, lanes: list[int]) -> Value:
        """Lanes are counted through a, and then through b."""
        return Value(self, self.builder.shuffle_vector(a.raw, b.raw, ir.VectorType(WHOLE, self.width)(lanes)))

    def first_lanes(self, count: Value) -> Value:
        lanes = Value(self, ir.Constant(ir.VectorType(WHOLE, self.width), list(range(self.width))))
        return lanes < self.spread(count.convert("trunc", WHOLE))

    def load(self, address: Value, mask: Value | None = None) -> Value:
        pointer = self.pointer(address, self.vector)
        if mask is None:
            return Value(self, self.builder.load(pointer, align=4))
        arguments = Value(self, pointer), Value(self, WHOLE(4)), mask, self.constant(0)
        return self.call(f"llvm.masked.load.{self.suffix}.p0", self.vector, *arguments)

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        pointer = self.pointer(address, self.vector)
        if mask is None:
            self.builder.store(value.raw, pointer, align=4)
        else:
            arguments = value, Value(self, pointer), Value(self, WHOLE(4)), mask
            self.call(f"llvm.masked.store.{self.suffix}.p0", ir.VoidType(), *arguments)

    def prefetch(self, address: Value) -> None:
        """For reading, into the second cache. Any address is safe."""
        options = (Value(self, WHOLE(option)) for option in (0, 2, 1))
        self.call("llvm.prefetch.p0", ir.VoidType(), Value(self, self.pointer(address, WHOLE)), *options)

    @contextmanager
    def loop(self, count: Value, carried: list[Value] | None = None, step: int = 1) -> Iterator[Value]:
        """Counts from 0. The body replaces the entries of `carried`, which then hold their last values."""
        builder, carried = self.builder, [] if carried is None else carried
        before, (head, body, after) = builder.block, (self.function.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        firsts = [self.index(0), *carried]
        counter, *held = phis = [Value(self, builder.phi(value.raw.type)) for value in firsts]
        builder.cbranch((counter < count).raw, body, after)
        builder.position_at_end(body)
        carried[:] = held
        yield counter
        for phi, first, last in zip(phis, firsts, [counter + step, *carried], strict=True):
            phi.raw.add_incoming(first.raw, before)
            phi.raw.add_incoming(last.raw, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        carried[:] = held

    def when(self, condition: Value, carried: list[Value] | None = None) -> Any:
        """A loop that runs once or not at all."""
        return self.loop(condition.convert("zext", INDEX), carried)

    def compile(self) -> int:
        """The function's address."""
        self.builder.ret_void()
        with _compiling:
            engine = _engine()
            engine.add_module(binding.parse_assembly(str(self.module)))
            engine.finalize_object()
            return int(engine.get_function_address(self.function.name))


def bit_pattern(number: float, size: int) -> int:
    return int(np.array(number, f"f{size}").view(f"i{size}"))


def callable_at(address: int) -> Callable[..., None]:
    """It takes the row's entries, and releases the interpreter's lock while it runs."""
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    return lambda *row: function((ctypes.c_int64 * len(row))(*map(operator.index, row)))


@cache
def _features() -> str:
    return str(binding.get_host_cpu_features().flatten())


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(binding.get_host_cpu_name(), _features(), opt=2, jit=True)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
