/* Hooks NumPy's C entry points, so that Python can check the calls that no subclass is told of.
 *
 * Each hook replaces one function pointer in place, so NumPy's functions and types remain the same
 * objects. A hook looks through the call's arguments for two kinds of array:
 *
 * - a checked array, which is an instance of safecopy's `CheckedArray`;
 * - a watched array, which is a plain ndarray whose id, or whose base's id, is a key of `watched`.
 *
 * If there is neither, the hook calls the original function. Otherwise it first calls
 * handler(found, self, args, kwargs). The handler raises, or returns the call's result, or returns
 * `proceed` to have the original function called after all. All of this runs under the GIL.
 */
#include <Python.h>

#define MAX_DEPTH 32 /* of nested lists and tuples */
#define SWAP(pointer, hook, original, is_on) \
    if ((void *)(pointer) == ((is_on) ? (void *)(original) : (void *)(hook))) \
        (pointer) = (is_on) ? (void *)(hook) : (void *)(original)

enum { FOUND_CHECKED = 1, FOUND_WATCHED = 2, FOUND_IN_SELF = 4, TOO_DEEP = 8 };

/* The first fields of a dtype and of an ndarray, which NumPy's ABI fixes. */
struct dtype { PyObject_HEAD PyTypeObject *scalar_type; char kind; };
struct array {
    PyObject_HEAD char *data; int ndim; void *shape, *strides; PyObject *base; struct dtype *dtype;
};

/* A checked array counts only if it is nested in at least `min_depth` lists or tuples. */
struct hook { void *original; PyObject *handler; int min_depth; PyMethodDef *method; };

static PyTypeObject *ndarray, *checked_type;
static PyObject *watched, *proceed;
static struct hook on_getitem, on_item, on_setitem, on_getbuffer, on_ufunc, on_dispatcher;
int sc_reports_addresses; /* with `--advise`; the handler of a buffer then gets None as flags */
unsigned long sc_handler_calls; /* for the self-test */

/* Finding the arrays */

static int has_watched_id(PyObject *array) {
    /* Python keeps a weak reference to each watched array. Few other arrays have one. */
    if (!*(PyObject **)((char *)array + ndarray->tp_weaklistoffset)) return 0;
    PyObject *id = PyLong_FromVoidPtr(array);
    int is_key = id ? PyDict_Contains(watched, id) : -1;
    Py_XDECREF(id);
    if (is_key < 0) PyErr_Clear();
    return is_key > 0;
}

static int is_watched(PyObject *object) {
    if (Py_TYPE(object) != ndarray || !PyDict_GET_SIZE(watched)) return 0;
    PyObject *base = ((struct array *)object)->base;
    return has_watched_id(object) || (base && Py_TYPE(base) == ndarray && has_watched_id(base));
}

static int find(PyObject *object, int depth, int min_depth) {
    if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
        int found = depth == MAX_DEPTH ? TOO_DEEP : 0; /* as in a list that contains itself */
        for (Py_ssize_t n = 0; n < Py_SIZE(object) && !(found & TOO_DEEP); n++)
            found |= find(PySequence_Fast_GET_ITEM(object, n), depth + 1, min_depth);
        return found;
    }
    if (!PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE))
        return is_watched(object) ? FOUND_WATCHED : 0;
    return depth >= min_depth && PyObject_TypeCheck(object, checked_type) ? FOUND_CHECKED : 0;
}

/* Calling the handler */

/* A call's arguments. Keywords are either a dict, or `names` for the values after `count`. */
struct call { PyObject *self, *const *args; Py_ssize_t count; PyObject *names, *keywords; };

static PyObject *call_handler(const struct hook *hook, int found, struct call call) {
    if (!Py_IsInitialized()) return proceed; /* Python is exiting, and clears its modules */
    PyObject *args = PyTuple_New(call.count), *result = NULL;
    PyObject *kwargs = call.keywords ? PyDict_Copy(call.keywords) : PyDict_New();
    int is_built = args && kwargs;
    for (Py_ssize_t n = 0; is_built && n < call.count; n++)
        PyTuple_SET_ITEM(args, n, Py_NewRef(call.args[n]));
    for (Py_ssize_t n = 0; is_built && call.names && n < PyTuple_GET_SIZE(call.names); n++)
        is_built = !PyDict_SetItem(
            kwargs, PyTuple_GET_ITEM(call.names, n), call.args[call.count + n]);
    sc_handler_calls++;
    if (is_built)
        result = PyObject_CallFunction(hook->handler, "iOOO", found, call.self, args, kwargs);
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    if (result == proceed) Py_DECREF(result);
    return result;
}

/* Returns NULL on an error, a borrowed reference to `proceed`, or else a new reference. */
static inline PyObject *intercept(const struct hook *hook, struct call call) {
    int found = is_watched(call.self) ? FOUND_IN_SELF : 0;
    Py_ssize_t total = call.count + (call.names ? PyTuple_GET_SIZE(call.names) : 0), position = 0;
    for (Py_ssize_t n = 0; n < total; n++) found |= find(call.args[n], 0, hook->min_depth);
    for (PyObject *value; call.keywords && PyDict_Next(call.keywords, &position, NULL, &value);)
        found |= find(value, 0, hook->min_depth);
    return !found || found & TOO_DEEP ? proceed : call_handler(hook, found, call);
}

/* ndarray's slots */

static PyObject *hook_getitem(PyObject *self, PyObject *key) {
    PyObject *result = intercept(&on_getitem, (struct call){self, &key, 1});
    return result == proceed ? ((binaryfunc)on_getitem.original)(self, key) : result;
}

/* Iteration uses this slot. */
static PyObject *hook_item(PyObject *self, Py_ssize_t index) {
    PyObject *result = proceed;
    if (is_watched(self) && ((struct array *)self)->ndim) {
        PyObject *key = PyLong_FromSsize_t(index);
        result = key ? intercept(&on_getitem, (struct call){self, &key, 1}) : NULL;
        Py_XDECREF(key);
    }
    return result == proceed ? ((ssizeargfunc)on_item.original)(self, index) : result;
}

static int hook_setitem(PyObject *self, PyObject *key, PyObject *value) {
    PyObject *args[] = {key, value};
    /* An array of objects may store the value itself, and not read it. Only the key then counts. */
    int stores_value = ((struct array *)self)->dtype->kind == 'O';
    struct call call = {self, args, stores_value ? 1 : 2};
    PyObject *result = value ? intercept(&on_setitem, call) : proceed;
    if (result == proceed) return ((objobjargproc)on_setitem.original)(self, key, value);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* The handler gets the flags, and may return a new view to export in place of `self`. The buffer
 * then holds the only reference to that view, so Python learns when the buffer is released. */
static int hook_getbuffer(PyObject *self, Py_buffer *buffer, int flags) {
    PyObject *exporter = proceed;
    /* With these flags, PyCUDA, cuda-bindings and np.ndarray(buffer=...) only take an address. */
    int layout = flags & ~PyBUF_WRITABLE;
    int takes_address = layout == PyBUF_ANY_CONTIGUOUS || layout == PyBUF_STRIDES;
    int found = takes_address && !sc_reports_addresses ? 0 : find(self, 0, 0);
    if (found) {
        PyObject *number = takes_address ? Py_NewRef(Py_None) : PyLong_FromLong(flags);
        struct call call = {self, &number, 1};
        exporter = number ? call_handler(&on_getbuffer, found, call) : NULL;
        Py_XDECREF(number);
        if (!exporter) return buffer->obj = NULL, -1;
    }
    if (exporter == proceed) return ((getbufferproc)on_getbuffer.original)(self, buffer, flags);
    int status = ((getbufferproc)on_getbuffer.original)(exporter, buffer, flags);
    Py_DECREF(exporter);
    return status;
}

/* Hook or restore the slots of ndarray, or of a subclass that has inherited them. */
void sc_switch_slots(PyTypeObject *type, int is_on) {
    SWAP(type->tp_as_mapping->mp_subscript, hook_getitem, on_getitem.original, is_on);
    SWAP(type->tp_as_mapping->mp_ass_subscript, hook_setitem, on_setitem.original, is_on);
    SWAP(type->tp_as_sequence->sq_item, hook_item, on_item.original, is_on);
    SWAP(type->tp_as_buffer->bf_getbuffer, hook_getbuffer, on_getbuffer.original, is_on);
}

/* Do the same for a wrapper such as ndarray.__setitem__, which gives a new subclass its slot. */
void sc_switch_slot_wrapper(PyWrapperDescrObject *wrapper, int is_on) {
    SWAP(wrapper->d_wrapped, hook_getitem, on_getitem.original, is_on);
    SWAP(wrapper->d_wrapped, hook_setitem, on_setitem.original, is_on);
    SWAP(wrapper->d_wrapped, hook_getbuffer, on_getbuffer.original, is_on);
}

/* The buffer protocol of a class that is no ndarray. See buffer_protocol.py. */

static PyObject *choose_exporter;

static int export_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    PyObject *chosen = PyObject_CallFunction(choose_exporter, "Oi", self, flags);
    if (!chosen) return buffer->obj = NULL, -1;
    PyObject *exporter = PyTuple_GET_ITEM(chosen, 0), *late_error = PyTuple_GET_ITEM(chosen, 1);
    int status = PyObject_GetBuffer(exporter, buffer, flags);
    if (late_error != Py_None) PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), late_error);
    Py_DECREF(chosen);
    return status;
}

void sc_add_buffer_protocol(PyTypeObject *heap_type, PyObject *chooser) {
    if (!choose_exporter) choose_exporter = Py_NewRef(chooser);
    heap_type->tp_as_buffer->bf_getbuffer = export_buffer;
}

/* Ufuncs and array-function dispatchers. Each object points to its type's vectorcall function. */

#define VECTORCALL_HOOK(name) \
    static PyObject *hook_##name( \
        PyObject *self, PyObject *const *args, size_t n, PyObject *names) { \
        struct call call = {self, args, PyVectorcall_NARGS(n), names}; \
        PyObject *result = intercept(&on_##name, call); \
        if (result != proceed) return result; \
        return ((vectorcallfunc)on_##name.original)(self, args, n, names); \
    }
VECTORCALL_HOOK(ufunc)
VECTORCALL_HOOK(dispatcher)

void sc_switch_callable(PyObject *callable, int is_ufunc, int is_on) {
    if (!PyType_HasFeature(Py_TYPE(callable), Py_TPFLAGS_HAVE_VECTORCALL)) return;
    void **pointer = (void **)((char *)callable + Py_TYPE(callable)->tp_vectorcall_offset);
    struct hook *hook = is_ufunc ? &on_ufunc : &on_dispatcher;
    if (!hook->original) hook->original = *pointer;
    if (*pointer) SWAP(*pointer, is_ufunc ? hook_ufunc : hook_dispatcher, hook->original, is_on);
}

/* Built-in functions and methods
 *
 * Such a function is not told which object was called, so each needs a C function of its own. These
 * take four words, of which the method's flags say how many are real, and pass them all on. */

typedef PyObject *(*any_method)(PyObject *, void *, void *, void *);
static struct hook methods[128];

static PyObject *hook_method(const struct hook *hook, PyObject *self, void *a, void *b, void *c) {
    int flags = hook->method->ml_flags, has_keywords = flags & METH_KEYWORDS;
    PyObject *only = a;
    struct call call = {self, &only, flags & METH_O ? 1 : 0};
    if (flags & METH_FASTCALL) {
        call.args = a, call.count = (Py_ssize_t)b, call.names = has_keywords ? c : NULL;
    } else if (flags & METH_VARARGS) {
        call.args = PySequence_Fast_ITEMS(only), call.count = Py_SIZE(only);
        call.keywords = has_keywords ? b : NULL;
    }
    PyObject *result = intercept(hook, call);
    return result == proceed ? ((any_method)hook->original)(self, a, b, c) : result;
}

#define EIGHT(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7)
#define SIXTY_FOUR(F, n) EIGHT(F, n##0) EIGHT(F, n##1) EIGHT(F, n##2) EIGHT(F, n##3) \
                         EIGHT(F, n##4) EIGHT(F, n##5) EIGHT(F, n##6) EIGHT(F, n##7)
#define EACH_INDEX(F) SIXTY_FOUR(F, 00) SIXTY_FOUR(F, 01) /* in octal, from 0000 to 0177 */
#define DEFINE_HOOK(n) \
    static PyObject *hook_method_##n(PyObject *self, void *a, void *b, void *c) { \
        return hook_method(&methods[n], self, a, b, c); \
    }
#define LIST_HOOK(n) hook_method_##n,
EACH_INDEX(DEFINE_HOOK)
static const any_method method_hooks[] = {EACH_INDEX(LIST_HOOK)};

static PyMethodDef *definition_of(PyObject *function) {
    if (Py_IS_TYPE(function, &PyMethodDescr_Type))
        return ((PyMethodDescrObject *)function)->d_method;
    /* Cython's functions start as a built-in function does, unless they only point to one. */
    if (!PyCFunction_Check(function) && !strstr(Py_TYPE(function)->tp_name, "cython_function"))
        return NULL;
    PyMethodDef *method = ((PyCFunctionObject *)function)->m_ml;
    return (void *)method->ml_meth == &PyCFunction_Type ? NULL : method;
}

/* Hook a function, or with None as the handler restore it. Returns 0 if it cannot be hooked. */
int sc_switch_function(PyObject *function, PyObject *handler, int min_depth) {
    PyMethodDef *method = definition_of(function);
    if (!method || method->ml_flags & (METH_METHOD | METH_STATIC)) return 0;
    for (size_t n = 0; n < Py_ARRAY_LENGTH(methods); n++) {
        struct hook *hook = &methods[n];
        if (!hook->method) *hook = (struct hook){method->ml_meth, NULL, min_depth, method};
        if (hook->method != method) continue;
        /* A handler is never released, because another thread may be running it. */
        if (handler != Py_None && !hook->handler) hook->handler = Py_NewRef(handler);
        SWAP(method->ml_meth, method_hooks[n], hook->original, handler != Py_None);
        return 1;
    }
    return 0;
}

/* Call this once, before any other function. The arguments are never released. */
void sc_initialize(PyTypeObject *array_type, PyTypeObject *checked, PyObject *watched_by_id,
                   PyObject *proceed_marker, PyObject *getitem, PyObject *setitem,
                   PyObject *getbuffer, PyObject *on_call) {
    ndarray = array_type, checked_type = (PyTypeObject *)Py_NewRef(checked);
    watched = Py_NewRef(watched_by_id), proceed = Py_NewRef(proceed_marker);
    on_getitem = (struct hook){ndarray->tp_as_mapping->mp_subscript, Py_NewRef(getitem)};
    on_item = (struct hook){ndarray->tp_as_sequence->sq_item};
    on_setitem = (struct hook){ndarray->tp_as_mapping->mp_ass_subscript, Py_NewRef(setitem)};
    on_getbuffer = (struct hook){ndarray->tp_as_buffer->bf_getbuffer, Py_NewRef(getbuffer)};
    /* These two pass a call on to a checked array, though a ufunc not to one in a list. */
    on_ufunc = (struct hook){NULL, Py_NewRef(on_call), 1};
    on_dispatcher = (struct hook){NULL, on_call, MAX_DEPTH + 1};
}
