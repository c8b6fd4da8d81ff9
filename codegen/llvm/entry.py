"""The IR of the function that CPython calls for one point. `runtime` fills in its fields."""

# It returns `%ndarray`, the class, when the arguments are not plainly one point. Offsets follow NumPy's public struct.
ENTRY = """
define internal i1 @number(ptr %table, ptr %object, ptr %slot) {{
start:
{fields}
%type.at = getelementptr i8, ptr %object, i64 {type}
%type = load i64, ptr %type.at
%is.float = icmp eq i64 %type, %float_type
%is.float64 = icmp eq i64 %type, %float64
%is.int = icmp eq i64 %type, %int_type
%is.real = or i1 %is.float, %is.float64
%is.number = or i1 %is.real, %is.int
br i1 %is.number, label %yes, label %no
yes:
%value = call double @PyFloat_AsDouble(ptr %object)
call void @spread(double %value, ptr %slot)
%error = call ptr @PyErr_Occurred()
%fine = icmp eq ptr %error, null
ret i1 %fine
no:
ret i1 false
}}

define internal void @spread(double %value, ptr %slot) {{
%one = insertelement {T} poison, double %value, i64 0
%all = shufflevector {T} %one, {T} poison, <{W} x i32> zeroinitializer
store {T} %all, ptr %slot
ret void
}}

define internal i1 @vector(ptr %table, ptr %object, ptr %slots, i64 %size) {{
start:
{fields}
%type.at = getelementptr i8, ptr %object, i64 {type}
%type = load i64, ptr %type.at
%is.array = icmp eq i64 %type, %ndarray
br i1 %is.array, label %array, label %other
array:
%head = getelementptr i8, ptr %object, i64 {head}
%data = load ptr, ptr %head
%rank.at = getelementptr ptr, ptr %head, i64 1
%shape.at = getelementptr ptr, ptr %head, i64 2
%strides.at = getelementptr ptr, ptr %head, i64 3
%kind.at = getelementptr ptr, ptr %head, i64 5
%rank = load i32, ptr %rank.at
%kind = load i64, ptr %kind.at
%flat = icmp eq i32 %rank, 1
%doubles = icmp eq i64 %kind, %dtype
%plain = and i1 %flat, %doubles
br i1 %plain, label %measure, label %no
measure:
%shape = load ptr, ptr %shape.at
%strides = load ptr, ptr %strides.at
%length = load i64, ptr %shape
%stride = load i64, ptr %strides
%fits = icmp eq i64 %length, %size
br i1 %fits, label %entries, label %no
entries:
%i = phi i64 [0, %measure], [%i.next, %entry]
%i.more = icmp slt i64 %i, %size
br i1 %i.more, label %entry, label %yes
entry:
%offset = mul i64 %i, %stride
%from = getelementptr i8, ptr %data, i64 %offset
%value = load double, ptr %from, align 1
%i.slot = getelementptr {T}, ptr %slots, i64 %i
call void @spread(double %value, ptr %i.slot)
%i.next = add i64 %i, 1
br label %entries
other:
%is.list = icmp eq i64 %type, %list_type
%is.tuple = icmp eq i64 %type, %tuple_type
%is.sequence = or i1 %is.list, %is.tuple
br i1 %is.sequence, label %sequence, label %no
sequence:
%count = call i64 @PySequence_Size(ptr %object)
%matches = icmp eq i64 %count, %size
br i1 %matches, label %items, label %no
items:
%j = phi i64 [0, %sequence], [%j.next, %item]
%j.more = icmp slt i64 %j, %size
br i1 %j.more, label %item, label %yes
item:
%member = call ptr @PySequence_GetItem(ptr %object, i64 %j)
%j.slot = getelementptr {T}, ptr %slots, i64 %j
%read = call i1 @number(ptr %table, ptr %member, ptr %j.slot)
call void @Py_DecRef(ptr %member)
%j.next = add i64 %j, 1
br i1 %read, label %items, label %no
yes:
ret i1 true
no:
ret i1 false
}}

define ptr @entry(ptr %self, ptr %given, i64 %count) {{
start:
%table = call ptr @PyBytes_AsString(ptr %self)
{fields}
{workspace}
%miscounted = icmp ne i64 %count, %arguments
%hopeless = or i1 %failed, %miscounted
br i1 %hopeless, label %decline, label %reading
reading:
%i = phi i64 [0, %start], [%i.next, %scalar], [%i.next, %sequence]
%slot = phi ptr [%in, %start], [%after.one, %scalar], [%after.all, %sequence]
%i.more = icmp slt i64 %i, %count
br i1 %i.more, label %argument, label %compute
argument:
%object.at = getelementptr ptr, ptr %given, i64 %i
%object = load ptr, ptr %object.at
%size.at = getelementptr i64, ptr %rest, i64 %i
%size = load i64, ptr %size.at
%i.next = add i64 %i, 1
%is.scalar = icmp slt i64 %size, 0
br i1 %is.scalar, label %scalar, label %sequence
scalar:
%read.one = call i1 @number(ptr %table, ptr %object, ptr %slot)
%after.one = getelementptr {T}, ptr %slot, i64 1
br i1 %read.one, label %reading, label %decline
sequence:
%read.all = call i1 @vector(ptr %table, ptr %object, ptr %slot, i64 %size)
%after.all = getelementptr {T}, ptr %slot, i64 %size
br i1 %read.all, label %reading, label %decline
compute:
call void %code(ptr %in, ptr %results, i64 1)
%maker = inttoptr i64 %make to ptr
%shape = inttoptr i64 %recipe to ptr
%bare = icmp eq i64 %recipe, 0
br i1 %bare, label %box, label %allocate
box:
%only = load double, ptr %results
%boxed = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %maker, ptr @double, double %only)
br label %done
allocate:
%array = call ptr @PyObject_CallObject(ptr %maker, ptr %shape)
%lost = icmp eq ptr %array, null
br i1 %lost, label %done, label %open
open:
%data.at = getelementptr i8, ptr %array, i64 {head}
%data = load ptr, ptr %data.at
br label %filling
filling:
%j = phi i64 [0, %open], [%j.next, %fill]
%j.more = icmp slt i64 %j, %outputs
br i1 %j.more, label %fill, label %done
fill:
%from = getelementptr {T}, ptr %results, i64 %j
%to = getelementptr double, ptr %data, i64 %j
%value = load double, ptr %from
store double %value, ptr %to
%j.next = add i64 %j, 1
br label %filling
decline:
%error = call ptr @PyErr_Occurred()
%clean = icmp eq ptr %error, null
%marker = inttoptr i64 %ndarray to ptr
%declined = select i1 %clean, ptr %marker, ptr null
call void @Py_IncRef(ptr %declined)
br label %done
done:
%answer = phi ptr [%boxed, %box], [null, %allocate], [%array, %filling], [%declined, %decline]
call void @free(ptr %memory)
ret ptr %answer
}}
"""
