"""What is replayed: entrywise loops, a transposition, a matrix product, and the loop that calls them.

Each function is compiled once for a process, for floats of `size` bytes. Sizes, addresses and strides, in bytes, are
its arguments.
"""

from functools import cache

from ..tracing.terms import Term, in_order, node
from .assembly import INDEX, SIGNATURE, Code, Value, vector_width
from .elementary import Known

ROW = 16
"""Integers in an instruction: its function's address, and then that function's arguments."""
PANEL = 3
"""Vectors of a product's columns that one instruction takes."""
_ROWS_AHEAD = 48


@cache
def runner() -> int:
    """Arguments: a table of instructions and their number; how often to run them; a table of moves and their number.

    A move is the address of an argument, and what is added to that argument after each run.
    """
    code = Code(1)
    table, count, runs, moves, move_count = code.arguments(5)
    with code.loop(runs):
        with code.loop(count) as number:
            row = table + number * (8 * ROW)
            code.builder.call(code.pointer(code.scalar(row, INDEX), SIGNATURE), [code.pointer(row + 8, INDEX)])
        with code.loop(move_count) as number:
            argument, step = (code.scalar(moves + number * 16 + offset, INDEX) for offset in (0, 8))
            code.set_scalar(code.scalar(argument, INDEX) + step, argument)
    return code.compile()


@cache
def entrywise(term: Term, steps: tuple[int | None, ...], size: int) -> int:
    """Arguments: rows, columns, and each matrix's address, row stride and column stride, the result's first.

    The term's inputs are a0, a1 and so on. `steps` says what is known of the column strides: `size`, 0 or nothing.
    """
    code = Code(1 if None in steps else vector_width(size), size)
    rows, columns, *rest = code.arguments(2 + 3 * len(steps))
    nodes, inputs = in_order([term]), [node(f"a{n}") for n in range(len(steps) - 1)]
    with code.loop(rows) as row:
        starts = [address + row * stride for address, stride in zip(rest[::3], rest[1::3], strict=True)]
        fixed = {own: code.spread(code.scalar(at)) for own, at, n in zip(inputs, starts[1:], steps[1:]) if n == 0}  # noqa: B905
        outside = Known(code).given(fixed, nodes)

        def compute(column: Value, mask: Value | None) -> None:
            out, *places = (
                at + column * (n or stride) for at, n, stride in zip(starts, steps, rest[2::3], strict=True)
            )
            loaded = {own: code.load(at, mask) for own, at in zip(inputs, places, strict=True) if own not in fixed}
            code.store(outside.given(loaded, nodes)[term], out, mask)

        whole = columns / code.width * code.width
        with code.loop(whole, step=code.width) as column:
            compute(column, None)
        if code.width > 1:
            with code.when(whole < columns):
                compute(whole, code.first_lanes(columns - whole))
    return code.compile()


@cache
def formula(terms: tuple[Term, ...], size: int) -> int:
    """Arguments: the results' address, the inputs' address, and their columns, which fill whole vectors.

    Each result is a row, and so is each of the inputs p0, p1 and so on. Rows follow one another with no gap.
    """
    code = Code(vector_width(size), size)
    out, source, columns = code.arguments(3)
    stride = columns * size
    with code.loop(stride, step=code.width * size) as offset:
        known, out, source = Known(code), out + offset, source + offset
        for number, term in enumerate(terms):  # Each is stored as soon as it is known, which frees its registers.
            for own in in_order([term]):
                if not own.args and own not in known:
                    known[own] = code.load(source + stride * int(own.op[1:]))
                elif own not in known:
                    known.compute(own)
            code.store(known[term], out + stride * number)
    return code.compile()


@cache
def transposition(size: int) -> int:
    """Arguments: the result's address and row stride, the source's, and the source's rows and columns."""
    code = Code(width := vector_width(size), size)
    out, out_row, source, source_row, rows, columns = code.arguments(6)
    halves = [[start + n // 2 + n % 2 * width for n in range(width)] for start in (0, width // 2)]
    with code.loop(rows, step=width) as row, code.loop(columns, step=width) as column:
        across, down = code.first_lanes(columns - column), code.first_lanes(rows - row)
        block = [code.load(source + _within(row + n, rows) * source_row + column * size, across) for n in range(width)]
        for n in range(width):  # The processor does not foresee so many streams, so later rows are asked for in order.
            code.prefetch(source + (row + _ROWS_AHEAD) * source_row + (column + n) * (width * size))
        for _ in range(width.bit_length() - 1):  # So many perfect shuffles transpose a square.
            block = [code.shuffle(block[n], block[n + width // 2], half) for n in range(width // 2) for half in halves]
        for n in reversed(range(width)):  # Those past the end fall on the last row, before that is stored.
            code.store(block[n], out + _within(column + n, columns) * out_row + row * size, down)
    return code.compile()


@cache
def product(vectors: int, ragged: bool, one_row: bool, d_step: int | None, size: int) -> int:
    """C = A B for a panel of columns, whose last vector may be `ragged`. With D's column stride, C = A B + β D.

    Arguments: C and its row stride; A and both its strides; B and D with their row strides; the rows, the inner
    size, the columns in the last vector, and β's bits. A block of C stays in registers while it is summed.
    """
    code = Code(vector_width(size), size)
    c, c_row, a, a_row, a_column, b, b_row, d, d_row, rows, inner, last, bits = code.arguments(13)
    block = 1 if one_row else vector_width() // 2
    masks = [*[None] * (vectors - 1), code.first_lanes(last) if ragged else None]
    places = [(size * code.width * n, mask) for n, mask in enumerate(masks)]
    beta = code.spread(bits.convert("trunc", code.bits).convert("bitcast", code.real))

    def addend(row: Value, offset: int, mask: Value | None) -> Value:
        if d_step is None:
            return code.constant(0)
        return beta * (code.load(row + offset, mask) if d_step else code.spread(code.scalar(row)))

    with code.loop(rows, step=block) as first:
        # Past the end, the last row is computed again, which spares code for a remainder.
        numbers = [_within(first + n, rows) for n in range(block)]
        lefts = [a + number * a_row for number in numbers]
        sums = [addend(d + number * d_row, *place) for number in numbers for place in places]
        with code.loop(inner, sums) as k:
            rights = [code.load(b + k * b_row + offset, mask) for offset, mask in places]
            factors = [code.spread(code.scalar(left + k * a_column)) for left in lefts]
            sums[:] = [sums[n] + factors[n // vectors] * rights[n % vectors] for n in range(len(sums))]
        for n, total in enumerate(sums):
            offset, mask = places[n % vectors]
            code.store(total, c + numbers[n // vectors] * c_row + offset, mask)
    return code.compile()


def _within(number: Value, count: Value) -> Value:
    return (number < count).where(number, count - 1)
