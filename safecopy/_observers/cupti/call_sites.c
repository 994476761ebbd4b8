/* Finds the line of the program on whose behalf this thread is calling the driver.
 *
 * The thread may have released the GIL, so nothing here changes a Python object or its reference
 * count. Reading is safe: while the thread is in C code, its frames do not change, and they keep
 * their code objects alive. Python's public functions do count references, so this file reads the
 * interpreter's own structures.
 */
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>

#include "callback.h"

#if PY_VERSION_HEX < 0x030B0000
#include <frameobject.h>
typedef PyFrameObject frame_type;
#define CURRENT_FRAME(thread) (thread)->frame
#define CALLER(frame) (frame)->f_back
#define HAS_CODE(frame) 1
#define OFFSET(frame) (2 * (frame)->f_lasti)
#else
#if PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe.h>
#endif
typedef _PyInterpreterFrame frame_type;
#define CALLER(frame) (frame)->previous
#define HAS_CODE(frame) !_PyFrame_IsIncomplete(frame)
#define OFFSET(frame) (2 * _PyInterpreterFrame_LASTI(frame))
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define CURRENT_FRAME(thread) (thread)->current_frame
#define CODE(frame) _PyFrame_GetCode(frame)
#else
#define CODE(frame) (frame)->f_code
#if PY_VERSION_HEX >= 0x030B0000
#define CURRENT_FRAME(thread) (thread)->cframe->current_frame
#endif
#endif

#define CACHE_SIZE 4096
#define SITE_BITS 20 /* of a text's number, as in records.py */

/* What a frame is, as bits above the number of its text. */
#define SKIPPED ((word)1 << SITE_BITS)    /* never shown */
#define DISPATCHER ((word)2 << SITE_BITS) /* ends the search for a library's caller */
#define LIBRARY ((word)4 << SITE_BITS)    /* shown together with its caller */
#define NUMBER (SKIPPED - 1)

/* For each of those bits, texts of which a frame's path must contain one. Each text ends with a
 * null character, and an empty text ends the list. */
static wchar_t *paths[3];
static _Atomic word latest_site;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct { word key, site; } cache[CACHE_SIZE];

/* From then on, a thread's frames may be gone, and no hazard is reported. */
int sc_is_python_ending(void) {
#if PY_VERSION_HEX >= 0x030D0000
    return Py_IsFinalizing();
#else
    return _Py_IsFinalizing();
#endif
}

void sc_set_paths(int bit, const wchar_t *texts, size_t length) {
    pthread_mutex_lock(&mutex);
    free(paths[bit]);
    if ((paths[bit] = calloc(length + 1, sizeof *texts))) wmemcpy(paths[bit], texts, length);
    memset(cache, 0, sizeof cache);
    pthread_mutex_unlock(&mutex);
}

static wchar_t *append(wchar_t *end, PyObject *text, Py_ssize_t limit) {
    for (Py_ssize_t n = 0; n < PyUnicode_GET_LENGTH(text) && n < limit; n++)
        *end++ = PyUnicode_READ_CHAR(text, n);
    return end;
}

/* Return the number of the text "LINE\nFUNCTION\nFILE", with the bit for what the frame is. */
static word describe(PyCodeObject *code, int offset) {
    wchar_t text[MAX_TEXT], *end = text;
    end += swprintf(end, 16, L"%d\n", PyCode_Addr2Line(code, offset));
    end = append(end, code->co_name, 100);
    *end++ = '\n';
    *append(end, code->co_filename, MAX_TEXT - 120) = 0;
    for (int bit = 0; bit < 3; bit++)
        for (wchar_t *part = paths[bit]; part && *part; part += wcslen(part) + 1)
            if (wcsstr(end, part)) return bit ? SKIPPED << bit | sc_intern(text) : SKIPPED;
    return sc_intern(text);
}

/* Hash a place in the code. Python reuses a freed code object's address, as for a notebook's next
 * cell, so the first line and the end of the file's name count too. */
static word key_of(PyCodeObject *code, int offset) {
    word key = (word)code, mix = 0x9E3779B97F4A7C15;
    key = (key * mix + offset) * mix + code->co_firstlineno;
    key = (key * mix + (word)code->co_linetable) * mix + (word)code->co_name;
    Py_ssize_t length = PyUnicode_GET_LENGTH(code->co_filename);
    for (Py_ssize_t n = Py_MAX(length - 20, 0); n < length; n++)
        key = key * 31 + PyUnicode_READ_CHAR(code->co_filename, n);
    return key * mix;
}

static word site_of(frame_type *frame) {
    word key = key_of(CODE(frame), OFFSET(frame)), at = (key >> 32) % CACHE_SIZE;
    if (cache[at].key != key)
        cache[at].key = key, cache[at].site = describe(CODE(frame), OFFSET(frame));
    return cache[at].site;
}

/* Return the number of the text that describes the innermost frame that is not skipped. If that is
 * a library's, the bits above SITE_BITS have the number for the program's frame that called it.
 *
 * A thread with no such frame, like the one in which PyTorch runs `backward`, is assumed to be
 * working for the line that called the driver last.
 */
word sc_call_site(void) {
#ifndef Py_GIL_DISABLED /* where PyCode_Addr2Line may need an attached thread */
    word site = SKIPPED;
    PyThreadState *thread = PyGILState_GetThisThreadState();
    frame_type *frame = thread ? CURRENT_FRAME(thread) : NULL;
    pthread_mutex_lock(&mutex);
    for (; frame && site == SKIPPED; frame = CALLER(frame))
        if (HAS_CODE(frame)) site = site_of(frame);
    word caller = site & LIBRARY ? LIBRARY : DISPATCHER;
    for (; frame && caller & (SKIPPED | LIBRARY); frame = CALLER(frame))
        if (HAS_CODE(frame)) caller = site_of(frame);
    pthread_mutex_unlock(&mutex);
    if (site != SKIPPED)
        return latest_site = (site & NUMBER) | (caller > NUMBER ? 0 : caller << SITE_BITS);
#endif
    return latest_site;
}
