/* The function that CUPTI calls before and after a driver call. It turns the call into a record.
 *
 * The file needs no CUDA headers. driver_calls.py describes each function's parameters, and the
 * structures below have the layouts in cuda.h and cupti_callbacks.h, for CUDA 12 and 13.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "callback.h"

#define MAX_CALLBACK_ID 2048
#define MAX_PARAMETERS 256  /* of a kernel. Any more are not searched. */
#define MAX_ADDRESSES 1024  /* in one launch. Any more are left out. */
#define LAYOUT_CACHE_SIZE 1024
#define PAGE_CACHE_SIZE (1 << 14)
#define LOWEST_ADDRESS ((word)1 << 32)
#define LOWEST_HOST_ADDRESS ((word)1 << 46) /* of the stack and of libraries */
#define HIGHEST_ADDRESS ((word)1 << 48)

/* `Kind` and `PARAMETER_NAMES` of driver_calls.py, in the same order. */
enum {
    IGNORED, LAUNCH, TRANSFER, RECORD, STREAM_WAITS, WAIT, POLL, HOST_FUNCTION, WAIT_ENDED,
    HOST_FUNCTION_ENDED, NEW_EVENT, DESTROY_EVENT, ALLOCATE, FREE, NEW_TEXTURE, DESTROY_TEXTURE,
    DESTROY_ARRAY, UNKNOWN_WORK, UNKNOWN_ORDER, UNLOAD, PROBE,
};
enum {
    STREAM, EVENT, SECOND_EVENT, CONTEXT, FLAGS, DST, SRC, DST_ARRAY, SRC_ARRAY, DST_OFFSET,
    SRC_OFFSET, SIZE, PITCH, HEIGHT, COPY_2D, COPY_3D, CONFIG, FUNCTION, PARAMETERS, EXTRA, HANDLE,
    NEW_HANDLE, NEW_PITCH, RESOURCE, PARAMETER_COUNT,
};

/* Values from cuda.h. */
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2, NON_BLOCKING = 1, INVALID_VALUE = 1 };
enum { EXTERNAL_EVENT = 1 };
enum { POINTER_MEMORY_TYPE = 2, MEMORY_HOST = 1, MEMORY_ARRAY = 3 };
enum { RESOURCE_ARRAY = 0, RESOURCE_LINEAR = 2, RESOURCE_PITCHED = 3 };
enum { EXTRA_BUFFER = 1, EXTRA_BUFFER_SIZE = 2 };

struct callback_data { /* the start of CUpti_CallbackData */
    int is_exit;
    const char *function_name;
    const word *arguments;
    const int *status;
    const char *kernel_name;
};

struct copy_end_2d { word x, y; int type; word host, device, array, pitch; };
struct copy_end_3d {
    word x, y, z, level; int type; word host, device, array, unused, pitch, rows;
};
struct copy_2d { struct copy_end_2d src, dst; word width, height; };
struct copy_3d { struct copy_end_3d src, dst; word width, height, depth; };
struct launch_config { unsigned sizes[7]; word stream; };
struct resource { int type; word memory; int format, channels; word width, height, pitch; };
struct array_descriptor { word width, height, depth; unsigned format, channels, flags; };

/* `DRIVER_QUERIES` of subscription.py, in the same order. A function that is missing is NULL. */
static struct {
    int (*context_id)(word context, word *id);
    int (*stream_id)(word stream, word *id);
    int (*stream_context)(word stream, word *context);
    int (*stream_flags)(word stream, unsigned *flags);
    int (*stream_is_capturing)(word stream, int *status);
    int (*function_parameter)(word function, word index, word *offset, word *size);
    int (*kernel_parameter)(word kernel, word index, word *offset, word *size);
    int (*array_descriptor)(struct array_descriptor *descriptor, word array);
    int (*pointer_attribute)(word *value, int attribute, word address);
    int (*launch_host_function)(word stream, void (*function)(void *), void *argument);
} driver;

/* What driver_calls.py says of one function. */
static struct function {
    int kind, unit, is_per_thread;
    word name;
    char bytes_name[64];
    signed char positions[PARAMETER_COUNT]; /* in words, or -1 for a parameter that it lacks */
} functions[MAX_CALLBACK_ID];

struct call { const struct function *function; const word *arguments; };

/* records.py reads this layout. `length` is in words, and `site` and `name` are texts. */
struct record {
    word kind, length, site, name;
    word context, stream, is_blocking; /* the driver's ids. The legacy default stream's is 0. */
    word values[MAX_ADDRESSES];
};
#define HEADER_LENGTH (offsetof(struct record, values) / sizeof(word))

atomic_int sc_is_on;
atomic_int sc_host_functions_running;
atomic_int sc_probes; /* how many calls of kind PROBE have been seen */
static _Atomic word waits_begun;
static __thread word current_wait;      /* the number of the wait that this thread is in, or 0 */
static __thread int current_suspension; /* of the guards, for the call that this thread is in */
static __thread void *current_host_function; /* the one that this thread is queuing */

void sc_set_driver(void *const *queries) { memcpy(&driver, queries, sizeof driver); }

void sc_describe(int id, const char *name, int kind, int unit, int is_per_thread,
                 const signed char *positions) {
    functions[id] = (struct function){kind, unit, is_per_thread, sc_intern_bytes(name)};
    strncpy(functions[id].bytes_name, name, sizeof functions[id].bytes_name - 1);
    memcpy(functions[id].positions, positions, PARAMETER_COUNT);
}

int sc_is_listened_for(const char *name) {
    for (int id = 0; id < MAX_CALLBACK_ID; id++)
        if (functions[id].kind && !strcmp(functions[id].bytes_name, name)) return 1;
    return 0;
}

static int has(struct call call, int parameter) { return call.function->positions[parameter] >= 0; }

static word get(struct call call, int parameter) {
    return has(call, parameter) ? call.arguments[call.function->positions[parameter]] : 0;
}

static void add(struct record *record, word value) {
    if (record->length < HEADER_LENGTH + MAX_ADDRESSES)
        record->values[record->length++ - HEADER_LENGTH] = value;
}

static void push(struct record *record, int suspensions) {
    sc_push((word *)record, record->length, suspensions);
}

/* Streams */

static word stream_of(struct call call) {
    word stream = get(call, STREAM);
    if (has(call, CONFIG)) stream = ((struct launch_config *)get(call, CONFIG))->stream;
    return stream ? stream : call.function->is_per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
}

/* Returns 0 if the stream is being captured into a graph, so that the call runs nothing. */
static int set_stream(struct record *record, word stream) {
    static __thread word last_id, last_context;
    static __thread unsigned last_flags;
    if (stream == LEGACY_STREAM) return !driver.context_id(0, &record->context);
    int is_capturing = 0;
    if (driver.stream_is_capturing(stream, &is_capturing) || is_capturing) return 0;
    if (driver.stream_id(stream, &record->stream)) return 0;
    if (record->stream != last_id) {
        word context = 0;
        driver.stream_context(stream, &context);
        driver.context_id(context, &last_context);
        driver.stream_flags(stream, &last_flags);
        last_id = record->stream;
    }
    record->context = last_context, record->is_blocking = !(last_flags & NON_BLOCKING);
    return 1;
}

/* Which addresses are in CUDA's memory. Most words that look like addresses are not.
 *
 * An entry of the cache is a page's number, above 20 bits that are 0 if the page is or was CUDA's.
 * Otherwise they are `generation`, and the entry holds only until the next allocation. */

static _Atomic word pages[PAGE_CACHE_SIZE], allocations;

static word generation(void) { return 1 + allocations % 0xFFFFF; }

static _Atomic word *page_entry(word address) {
    return &pages[((address >> 12) * 0x9E3779B97F4A7C15 >> 32) % PAGE_CACHE_SIZE];
}

static void note_cuda_memory(word address) { *page_entry(address) = address >> 12 << 20; }

static int is_cuda_memory(word address) {
    if (address < LOWEST_ADDRESS || address >= HIGHEST_ADDRESS) return 0;
    word entry = *page_entry(address), found = address >> 12 << 20, missing = found | generation();
    if (entry == found || entry == missing) return entry == found;
    /* A small allocation may fill only a part of its page, so the page's start is tried too. */
    word type;
    int is_found = !driver.pointer_attribute(&type, POINTER_MEMORY_TYPE, address)
        || !driver.pointer_attribute(&type, POINTER_MEMORY_TYPE, address & -4096);
    *page_entry(address) = is_found ? found : missing;
    return is_found;
}

static int is_page_locked(word address) {
    static _Atomic word device_pages[PAGE_CACHE_SIZE]; /* each holds until the next allocation */
    _Atomic word *entry = &device_pages[page_entry(address) - pages];
    word as_device_page = address >> 12 << 20 | generation(), type = 0;
    if (*entry == as_device_page) return 0;
    if (!driver.pointer_attribute(&type, POINTER_MEMORY_TYPE, address) && type == MEMORY_HOST) return 1;
    *entry = as_device_page;
    return 0;
}

/* Launches. The values are the addresses in CUDA's memory that are among the parameters. */

struct layout { word function, name; int count; uint16_t sizes[MAX_PARAMETERS]; };

static pthread_mutex_t layouts_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct layout layouts[LAYOUT_CACHE_SIZE];

/* The count is -1 if the driver does not know the parameters, as before CUDA 12.4. The handle may
 * be a CUfunction or a CUkernel. */
static void ask_for_layout(struct layout *layout) {
    layout->count = -1;
    for (int is_kernel = 0; is_kernel < 2 && layout->count <= 0; is_kernel++) {
        __auto_type query = is_kernel ? driver.kernel_parameter : driver.function_parameter;
        word offset, size;
        int count = 0, status = 0;
        while (query && count < MAX_PARAMETERS
               && !(status = query(layout->function, count, &offset, &size)))
            layout->sizes[count++] = size;
        if (count || status == INVALID_VALUE) layout->count = count;
    }
}

static void find_layout(struct layout *layout, word function, const char *name) {
    struct layout *cached = &layouts[(function * 0x9E3779B97F4A7C15 >> 32) % LAYOUT_CACHE_SIZE];
    pthread_mutex_lock(&layouts_mutex);
    int is_cached = cached->function == function;
    if (is_cached) *layout = *cached;
    pthread_mutex_unlock(&layouts_mutex);
    if (is_cached) return;
    layout->function = function, layout->name = sc_intern_bytes(name);
    ask_for_layout(layout);
    pthread_mutex_lock(&layouts_mutex);
    *cached = *layout;
    pthread_mutex_unlock(&layouts_mutex);
}

/* The driver reuses the handles of an unloaded module's functions. */
static void forget_layouts(void) {
    pthread_mutex_lock(&layouts_mutex);
    for (int n = 0; n < LAYOUT_CACHE_SIZE; n++) layouts[n].function = 0;
    pthread_mutex_unlock(&layouts_mutex);
}

/* Add the word if it is an address in CUDA's memory. Returns 0 if it is a host address instead. */
static int add_if_address(struct record *record, const char *bytes, int is_table) {
    word value;
    memcpy(&value, bytes, sizeof value);
    if (!is_cuda_memory(value)) return value < LOWEST_HOST_ADDRESS || value >= HIGHEST_ADDRESS;
    if (is_table && is_page_locked(value)) return 0;
    add(record, value);
    return 1;
}

/* A struct with unused parts holds whatever was on the host's stack, old device addresses included.
 * A host address gives such a part away. So the words between the first and the last one are
 * skipped. A long struct is a table of device arrays that is mostly unused, so there a page-locked
 * address counts as a host address too. */
static void add_addresses(struct record *record, const char *bytes, size_t size) {
    int is_table = size > 1024;
    size_t start = 0, end = size / sizeof(word);
    while (start < end && add_if_address(record, bytes + start * sizeof(word), is_table)) start++;
    while (end > start && add_if_address(record, bytes + (end - 1) * sizeof(word), is_table)) end--;
}

static void describe_launch(struct record *record, struct call call, const char *name) {
    struct layout layout;
    find_layout(&layout, get(call, FUNCTION), name);
    const char **parameters = (void *)get(call, PARAMETERS), *buffer = NULL;
    size_t size = 0;
    for (const word *extra = (void *)get(call, EXTRA); extra && *extra; extra += 2) {
        if (*extra == EXTRA_BUFFER) buffer = (void *)extra[1];
        if (*extra == EXTRA_BUFFER_SIZE) size = *(size_t *)extra[1];
    }
    if (buffer) add_addresses(record, buffer, size);
    for (int n = 0; parameters && n < layout.count; n++)
        add_addresses(record, parameters[n], layout.sizes[n]);
    if (parameters && layout.count < 0) record->kind = UNKNOWN_WORK;
    else record->name = layout.name;
}

/* Transfers and textures. Each piece of memory is five values: its address or the handle of a CUDA
 * array, the size of that array or 0, an offset, the pitch, and the rows in a slice. */

static word bytes_per_channel(unsigned format) {
    if (format == 0x01 || format == 0x08) return 1;
    return format == 0x02 || format == 0x09 || format == 0x10 ? 2 : 4;
}

static void add_memory(struct record *record, struct copy_end_3d end, word width, word height) {
    word base = end.type == MEMORY_HOST ? end.host : end.device, array_size = 0;
    word pitch = end.pitch ? end.pitch : width, rows = end.rows ? end.rows : height;
    struct array_descriptor array;
    if (end.type == MEMORY_ARRAY) base = 0;
    if (end.type == MEMORY_ARRAY && !driver.array_descriptor(&array, end.array)) {
        base = end.array, pitch = array.width * array.channels * bytes_per_channel(array.format);
        rows = array.height ? array.height : 1;
        array_size = pitch * rows * (array.depth ? array.depth : 1);
    }
    word values[] = {base, array_size, (end.z * rows + end.y) * pitch + end.x, pitch, rows};
    for (int n = 0; n < 5; n++) add(record, values[n]);
}

static struct copy_end_3d from_2d(struct copy_end_2d end) {
    return (struct copy_end_3d){end.x, end.y, .type = end.type, end.host, end.device, end.array,
                                .pitch = end.pitch};
}

static struct copy_end_3d flat_end(struct call call, int address, int array, int offset) {
    return (struct copy_end_3d){
        get(call, offset), .type = has(call, array) ? MEMORY_ARRAY : 0,
        .device = get(call, address), get(call, array), .pitch = get(call, PITCH)};
}

/* The values are whether the call is async, whether it is a copy, the width in bytes, the height,
 * the depth, the destination and the source. */
static void describe_transfer(struct record *record, struct call call) {
    struct copy_3d copy = {
        flat_end(call, SRC, SRC_ARRAY, SRC_OFFSET), flat_end(call, DST, DST_ARRAY, DST_OFFSET),
        get(call, SIZE) * call.function->unit, has(call, HEIGHT) ? get(call, HEIGHT) : 1, 1};
    const struct copy_2d *flat = (void *)get(call, COPY_2D);
    if (flat) {
        copy.src = from_2d(flat->src), copy.dst = from_2d(flat->dst);
        copy.width = flat->width, copy.height = flat->height;
    }
    if (has(call, COPY_3D)) copy = *(struct copy_3d *)get(call, COPY_3D);
    int is_copy = !has(call, DST) || has(call, SRC) || has(call, SRC_ARRAY);
    word values[] = {has(call, STREAM), is_copy, copy.width, copy.height, copy.depth};
    for (int n = 0; n < 5; n++) add(record, values[n]);
    add_memory(record, copy.dst, copy.width, copy.height);
    add_memory(record, copy.src, copy.width, copy.height);
}

/* The values are the handle, the size unless the memory is a CUDA array, and the memory. */
static void describe_texture(struct record *record, struct call call) {
    const struct resource *resource = (void *)get(call, RESOURCE);
    struct copy_end_3d end = {.type = resource->type == RESOURCE_ARRAY ? MEMORY_ARRAY : 0};
    word size = resource->type == RESOURCE_LINEAR ? resource->width : 0;
    if (resource->type == RESOURCE_PITCHED) size = resource->pitch * resource->height;
    end.array = resource->memory, end.device = size ? resource->memory : 0;
    add(record, *(word *)get(call, NEW_HANDLE));
    add(record, size);
    add_memory(record, end, 0, 0);
}

/* Waits by the host. Such a wait covers only the work that was queued before it began, so it has
 * two records with the same number. The first's values are that number, whether it waits for a
 * stream, and the events. With neither a stream nor an event, it waits for the context. */

static word begin_wait(struct record *record, struct call call) {
    if (has(call, STREAM) && !set_stream(record, stream_of(call))) return 0;
    if (!has(call, STREAM) && !has(call, EVENT))
        driver.context_id(get(call, CONTEXT), &record->context);
    word number = ++waits_begun;
    word values[] = {number, has(call, STREAM), get(call, EVENT), get(call, SECOND_EVENT)};
    for (int n = 0; n < 4; n++) add(record, values[n]);
    record->site = sc_call_site();
    push(record, 0);
    return number;
}

/* The program may use the memory as soon as the wait returns, so the guards are opened first. */
static void end_wait(word number, int has_succeeded) {
    word record[HEADER_LENGTH + 2] = {WAIT_ENDED, HEADER_LENGTH + 2};
    record[HEADER_LENGTH] = number, record[HEADER_LENGTH + 1] = has_succeeded;
    if (number && sc_is_on) sc_push(record, HEADER_LENGTH + 2, sc_open_guards());
}

/* A host function runs after its stream's earlier work, and before the later work. So it gets a
 * function of ours on each side. The first ends a wait for the earlier work, and opens the guards,
 * which the later work may have. They stay open until the record of the second. */

struct host_function { word wait; int suspension; };

static void before_host_function(void *argument) {
    struct host_function *function = argument;
    function->suspension = sc_open_guards(), sc_host_functions_running++;
    end_wait(function->wait, 1);
}

static void after_host_function(void *argument) {
    word record[HEADER_LENGTH] = {HOST_FUNCTION_ENDED, HEADER_LENGTH};
    sc_host_functions_running--;
    sc_push(record, HEADER_LENGTH, ((struct host_function *)argument)->suspension);
    free(argument);
}

static void queue_before_host_function(struct record *record, struct call call) {
    word wait = begin_wait(record, call);
    struct host_function *function = wait ? malloc(sizeof *function) : NULL;
    if (function) function->wait = wait;
    if (function && !driver.launch_host_function(stream_of(call), before_host_function, function)) {
        current_host_function = function;
    } else {
        free(function);
        end_wait(wait, 0);
    }
}

/* The callback */

/* Another thread may get the same address or handle before the call returns. So the end of an
 * object is recorded before the call. */
static int ends_an_object(int kind) {
    return kind == FREE || kind == DESTROY_EVENT || kind == DESTROY_TEXTURE
        || kind == DESTROY_ARRAY;
}

/* Fill in the record of a call that has succeeded. Returns 0 if it needs none. */
static int describe(struct record *record, struct call call, const char *kernel_name) {
    int kind = call.function->kind;
    int has_stream = has(call, STREAM) || kind == LAUNCH || kind == TRANSFER;
    if (kind == HOST_FUNCTION) return 0;
    if (has_stream && !set_stream(record, stream_of(call))) return 0;
    switch (kind) {
    case LAUNCH: describe_launch(record, call, kernel_name); break;
    case TRANSFER: describe_transfer(record, call); break;
    case NEW_TEXTURE: describe_texture(record, call); break;
    case RECORD: case STREAM_WAITS: case DESTROY_EVENT: add(record, get(call, EVENT)); break;
    case NEW_EVENT:
        add(record, *(word *)get(call, NEW_HANDLE));
        add(record, (unsigned)get(call, FLAGS));
        break;
    case ALLOCATE:
        add(record, has(call, HANDLE) ? get(call, HANDLE) : *(word *)get(call, NEW_HANDLE));
        add(record, has(call, SIZE) ? get(call, SIZE)
                                    : *(word *)get(call, NEW_PITCH) * get(call, HEIGHT));
        break;
    default: add(record, get(call, HANDLE));
    }
    return 1;
}

/* For a call that was captured: will each launch of its graph order work outside the graph? */
static int orders_from_a_graph(struct call call) {
    int kind = call.function->kind, is_external = get(call, FLAGS) & EXTERNAL_EVENT;
    return kind == HOST_FUNCTION || ((kind == RECORD || kind == STREAM_WAITS) && is_external);
}

static void before(struct record *record, struct call call) {
    int kind = call.function->kind;
    if (kind == WAIT) current_wait = begin_wait(record, call);
    if (kind == HOST_FUNCTION) queue_before_host_function(record, call);
    /* The driver may itself read, write or unmap guarded pages. */
    if (kind == TRANSFER || kind == UNKNOWN_ORDER) current_suspension = sc_open_guards();
    if (ends_an_object(kind) && describe(record, call, NULL)) {
        record->site = sc_call_site();
        push(record, kind == FREE && sc_open_guards());
    }
}

static void after(struct record *record, struct call call, const struct callback_data *data) {
    int kind = call.function->kind, suspension = current_suspension, has_succeeded = !*data->status;
    void *host_function = current_host_function;
    if (kind == POLL && has_succeeded) current_wait = begin_wait(record, call);
    if (kind == POLL || kind == WAIT) end_wait(current_wait, has_succeeded);
    if (host_function)
        driver.launch_host_function(stream_of(call), after_host_function, host_function);
    current_wait = current_suspension = 0, current_host_function = NULL;
    if (kind == POLL || kind == WAIT || host_function || ends_an_object(kind)) return;
    if (has_succeeded && describe(record, call, kind == LAUNCH ? data->kernel_name : NULL)) {
        record->site = sc_call_site();
    } else if (has_succeeded && orders_from_a_graph(call)) {
        record->kind = UNKNOWN_ORDER;
    } else if (suspension) {
        record->kind = IGNORED;
    } else {
        return;
    }
    push(record, suspension);
}

void sc_callback(void *unused, int domain, uint32_t id, const struct callback_data *data) {
    if (!sc_is_on || id >= MAX_CALLBACK_ID || sc_is_python_ending()) return;
    struct call call = {&functions[id], data->arguments};
    int kind = call.function->kind, is_own = sc_is_own_call;
    if (kind == PROBE) sc_probes++;
    if (kind == UNLOAD) forget_layouts();
    if (kind == ALLOCATE) allocations++;
    if (kind == FREE) note_cuda_memory(get(call, HANDLE)); /* so that a later use is noticed */
    if (kind == IGNORED || kind == PROBE || kind == UNLOAD) return;
    /* Memory that safecopy took for foreign may be PyCUDA's, so its end is always recorded. */
    if (is_own && (data->is_exit || !(kind == FREE || kind == DESTROY_ARRAY))) return;
    struct record record;
    memset(&record, 0, HEADER_LENGTH * sizeof(word));
    record.kind = kind, record.length = HEADER_LENGTH;
    record.name = is_own ? 0 : call.function->name;
    sc_is_own_call = 1; /* for the driver calls below */
    if (data->is_exit) after(&record, call, data);
    else before(&record, call);
    sc_is_own_call = is_own;
}
