/* Hooks the methods of Python's locks and of `SimpleQueue`, which are written in C.
 *
 * A hook replaces the function pointer in a method's definition. So the types stay the same, and
 * the hook also applies to objects and bound methods that already exist. Each hook calls a Python
 * handler, either before the method or after it has succeeded.
 *
 * A signal handler may raise inside a handler, as on Ctrl-C. The exception is then passed on as if
 * it had come just before or just after the method, so that `with lock:` leaves no lock held.
 */
#include <Python.h>
#include <frameobject.h>

/* The values of `When` in c_methods.py. */
enum when { BEFORE_RELEASE, AFTER_ACQUIRE, BEFORE_PUT, AFTER_RETURN };

/* A method takes two to five arguments, each in a register. All five are passed on. */
typedef PyObject *(*method)(PyObject *, void *, void *, void *, void *);

struct hook { PyMethodDef *definition; method original; PyObject *handler; enum when when; };

#define MAX_HOOKS 24
static struct hook hooks[MAX_HOOKS];
static int hook_count;
static PyInterpreterState *interpreter; /* the handlers belong to this one */
static PyObject *own_lock, *own_lock_type; /* safecopy's locks, which are no hand-offs */
static PyObject *name_key, *simulator_prefix;

static int notify(struct hook *hook, PyObject *self, PyObject *value) {
    PyObject *result = PyObject_CallFunctionObjArgs(hook->handler, self, value, NULL);
    Py_XDECREF(result);
    return result != NULL;
}

/* `Condition.wait` releases its lock and takes it back, and has to hold it when it raises. */
static int must_keep_lock(struct hook *hook) {
    PyFrameObject *frame = PyEval_GetFrame();
    PyCodeObject *code = frame ? PyFrame_GetCode(frame) : NULL;
    int is_in_wait = code && !(PyUnicode_CompareWithASCIIString(code->co_name, "_release_save")
        && PyUnicode_CompareWithASCIIString(code->co_name, "_acquire_restore"));
    Py_XDECREF(code);
    return is_in_wait || !strcmp(hook->definition->ml_name, "_release_save");
}

/* Release the lock while an exception is being raised: by the hooked call if `arguments` is set. */
static PyObject *release_and_raise(struct hook *hook, PyObject *self, void **arguments) {
    PyObject *type, *value, *traceback, *result = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    if (!must_keep_lock(hook))
        result = arguments
            ? hook->original(self, arguments[0], arguments[1], arguments[2], arguments[3])
            : PyObject_CallMethod(self, "release", NULL);
    Py_XDECREF(result);
    PyErr_Restore(type, value, traceback);
    return NULL;
}

/* The simulator takes its lock in every call, so the handlers are spared from ignoring it. */
static int is_called_by_simulator(void) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = globals ? PyDict_GetItem(globals, name_key) : NULL;
    return module && PyUnicode_Check(module)
        && PyUnicode_Tailmatch(module, simulator_prefix, 0, PY_SSIZE_T_MAX, -1) == 1;
}

static PyObject *call(struct hook *hook, PyObject *self, void *a, void *b, void *c, void *d) {
    if (self == own_lock || (PyObject *)Py_TYPE(self) == own_lock_type
        || PyInterpreterState_Get() != interpreter || is_called_by_simulator())
        return hook->original(self, a, b, c, d);
    if (hook->when == BEFORE_RELEASE && !notify(hook, self, Py_None))
        return release_and_raise(hook, self, (void *[]){a, b, c, d});
    if (hook->when == BEFORE_PUT) {
        /* METH_FASTCALL | METH_KEYWORDS: the values, how many are positional, and the keywords. */
        PyObject *const *values = a, *keywords = c, *item = b ? values[0] : NULL;
        for (Py_ssize_t n = 0; !item && keywords && n < PyTuple_GET_SIZE(keywords); n++)
            if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, n), "item"))
                item = values[n];
        if (item && !notify(hook, self, item)) return NULL;
    }
    PyObject *result = hook->original(self, a, b, c, d);
    int is_acquired = hook->when == AFTER_ACQUIRE && result != Py_False;
    if (!result || !(is_acquired || hook->when == AFTER_RETURN) || notify(hook, self, result))
        return result;
    Py_DECREF(result);
    return is_acquired ? release_and_raise(hook, self, NULL) : NULL;
}

/* A method is not told which definition it was called through, so each hook has a function. */
#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) \
    X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23)
#define DEFINE(n) static PyObject *call_##n(PyObject *self, void *a, void *b, void *c, void *d) { \
    return call(&hooks[n], self, a, b, c, d); }
#define LIST(n) call_##n,
EACH(DEFINE)
static const method replacements[MAX_HOOKS] = {EACH(LIST)};

void sc_initialize(PyObject *lock, PyObject *lock_type) {
    interpreter = PyInterpreterState_Get();
    name_key = PyUnicode_InternFromString("__name__");
    simulator_prefix = PyUnicode_FromString("safecopy.sim.");
    own_lock = Py_NewRef(lock);
    own_lock_type = Py_NewRef(lock_type);
}

/* Prepare a hook on the method `descriptor`. Return 0 if it is not the kind that is expected. */
int sc_add(PyObject *descriptor, PyObject *handler, enum when when) {
    if (hook_count == MAX_HOOKS || !Py_IS_TYPE(descriptor, &PyMethodDescr_Type)) return 0;
    PyMethodDef *definition = ((PyMethodDescrObject *)descriptor)->d_method;
    if (when == BEFORE_PUT && definition->ml_flags != (METH_FASTCALL | METH_KEYWORDS)) return 0;
    method original = (method)(void (*)(void))definition->ml_meth;
    hooks[hook_count++] = (struct hook){definition, original, Py_NewRef(handler), when};
    return 1;
}

void sc_switch(int is_on) {
    for (int n = 0; n < hook_count; n++) {
        method chosen = is_on ? replacements[n] : hooks[n].original;
        hooks[n].definition->ml_meth = (PyCFunction)(void (*)(void))chosen;
    }
}
