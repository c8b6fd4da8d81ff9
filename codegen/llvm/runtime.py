"""IR that feeds any `@body`: `@run` for batches, and `@entry`, which CPython calls for one point.

Both read a table of 64-bit words. It opens with the fields of `Kernel`, and goes on with those of `Job` or `Call`.
"""

from functools import cache
from typing import NamedTuple

from feasym.codegen.llvm.entry import ENTRY
from feasym.codegen.llvm.lanes import Lanes


class Kernel(NamedTuple):
    body: int
    inputs: int
    outputs: int
    spare: int


class Job(NamedTuple):
    """Threads take `chunk` points at a time from `taken`. After it come an address and a stride for each input.

    The output has a column a point, and `pitch` bytes in a row. `stream` writes it past the processor's caches, and
    needs every row to start on a cache line and to have room for whole vectors.
    """

    taken: int
    points: int
    chunk: int
    out: int
    pitch: int
    stream: int


class Call(NamedTuple):
    """Addresses of Python objects. After it comes each argument's length, or -1 for a scalar.

    An array result is `make(*recipe)`. With no recipe the result is the scalar `make(value)`.
    """

    arguments: int
    ndarray: int
    dtype: int
    float_type: int
    float64: int
    int_type: int
    list_type: int
    tuple_type: int
    make: int
    recipe: int


_DECLARATIONS = """
declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @PyBytes_AsString(ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PySequence_Size(ptr)
declare ptr @PySequence_GetItem(ptr, i64)
declare ptr @PyObject_CallObject(ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyErr_Occurred()
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare void @llvm.masked.store.{V}.p0({T}, ptr, i32, {M})
@double = private constant [2 x i8] c"d\\00"
!0 = !{{i32 1}}
"""

# One vector more than is needed leaves room to align it.
_WORKSPACE = """
%fixed = add i64 %inputs, %outputs
%needed = add i64 %fixed, %spare
%vectors = add i64 %needed, 1
%bytes = mul i64 %vectors, {B}
%memory = call ptr @malloc(i64 %bytes)
%raw = ptrtoint ptr %memory to i64
%skew = and i64 %raw, {mask}
%skip = sub i64 {B}, %skew
%in = getelementptr i8, ptr %memory, i64 %skip
%results = getelementptr {T}, ptr %in, i64 %inputs
%code = inttoptr i64 %body to ptr
%failed = icmp eq ptr %memory, null
"""

_RUN = """
define void @run(ptr %table) {{
start:
{fields}
{workspace}
%target = inttoptr i64 %out to ptr
%streams = icmp ne i64 %stream, 0
br i1 %failed, label %done, label %claim
claim:
%first = atomicrmw add ptr %taken.at, i64 %chunk monotonic
%limit = add i64 %first, %chunk
%short = icmp slt i64 %points, %limit
%end = select i1 %short, i64 %points, i64 %limit
%work = icmp slt i64 %first, %points
br i1 %work, label %group, label %done
group:
%at = phi i64 [%first, %claim], [%next, %advance]
%left = sub i64 %end, %at
%partial = icmp slt i64 %left, {W}
%used = select i1 %partial, i64 %left, i64 {W}
{lanes}
br label %gathering
gathering:
%i = phi i64 [0, %group], [%i.next, %gather]
%i.more = icmp slt i64 %i, %inputs
br i1 %i.more, label %gather, label %compute
gather:
%source.at = getelementptr [2 x i64], ptr %rest, i64 %i, i64 0
%stride.at = getelementptr [2 x i64], ptr %rest, i64 %i, i64 1
%source = load ptr, ptr %source.at
%stride = load i64, ptr %stride.at
{loads}
%slot = getelementptr {T}, ptr %in, i64 %i
store {T} %packed{W}, ptr %slot
%i.next = add i64 %i, 1
br label %gathering
compute:
call void %code(ptr %in, ptr %results, i64 %used)
%corner = getelementptr double, ptr %target, i64 %at
{points_mask}
br label %columns
columns:
%j = phi i64 [0, %compute], [%j.next, %streamed], [%j.next, %whole], [%j.next, %masked]
%j.more = icmp slt i64 %j, %outputs
br i1 %j.more, label %column, label %advance
column:
%from = getelementptr {T}, ptr %results, i64 %j
%values = load {T}, ptr %from
%down = mul i64 %j, %pitch
%to = getelementptr i8, ptr %corner, i64 %down
%j.next = add i64 %j, 1
br i1 %streams, label %streamed, label %cached
streamed:
store {T} %values, ptr %to, align {B}, !nontemporal !0
br label %columns
cached:
br i1 %partial, label %masked, label %whole
whole:
store {T} %values, ptr %to, align 8
br label %columns
masked:
call void @llvm.masked.store.{V}.p0({T} %values, ptr %to, i32 8, {M} %used.mask)
br label %columns
advance:
%next = add i64 %at, {W}
%more = icmp slt i64 %next, %end
br i1 %more, label %group, label %claim
done:
fence seq_cst
call void @free(ptr %memory)
ret void
}}
"""


@cache
def runtime(lanes: Lanes) -> str:
    width, head = lanes.width, object.__basicsize__
    words = lanes.words | {"B": 8 * width, "mask": 8 * width - 1, "head": head, "type": head - 8}
    words["workspace"] = _WORKSPACE.format(**words)
    pieces = {"lanes": _lanes(width), "loads": _loads(lanes), "points_mask": _mask("used", lanes)}
    run = _RUN.format(**words, **pieces, fields=_fields(Job._fields))
    return _DECLARATIONS.format(**words) + run + ENTRY.format(**words, fields=_fields(Call._fields))


def _fields(own: tuple[str, ...]) -> str:
    names = Kernel._fields + own
    lines = [
        f"%{name}.at = getelementptr i64, ptr %table, i64 {index}\n%{name} = load i64, ptr %{name}.at"
        for index, name in enumerate(names)
    ]
    return "\n".join([*lines, f"%rest = getelementptr i64, ptr %table, i64 {len(names)}"])


def _lanes(width: int) -> str:
    """The point of each lane. Lanes beyond the end repeat the first one."""
    return "\n".join(
        f"%live{n} = icmp sgt i64 %used, {n}\n%step{n} = select i1 %live{n}, i64 {n}, i64 0\n"
        f"%point{n} = add i64 %at, %step{n}"
        for n in range(width)
    )


def _loads(lanes: Lanes) -> str:
    return "\n".join(
        f"%offset{n} = mul i64 %point{n}, %stride\n%address{n} = getelementptr i8, ptr %source, i64 %offset{n}\n"
        f"%number{n} = load double, ptr %address{n}, align 1\n%packed{n + 1} = insertelement "
        f"{lanes.words['T']} {f'%packed{n}' if n else 'poison'}, double %number{n}, i64 {n}"
        for n in range(lanes.width)
    )


def _mask(count: str, lanes: Lanes) -> str:
    whole, indices = lanes.words["I"], ", ".join(f"i64 {n}" for n in range(lanes.width))
    return (
        f"%{count}.one = insertelement {whole} poison, i64 %{count}, i64 0\n"
        f"%{count}.all = shufflevector {whole} %{count}.one, {whole} poison, {lanes.of('i32')} zeroinitializer\n"
        f"%{count}.mask = icmp slt {whole} <{indices}>, %{count}.all"
    )
