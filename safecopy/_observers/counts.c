/* Counts the readers and writers in flight of each byte, and gives the pages their protections.
 *
 * A page is guarded only as far as every byte on it forbids, so a legal access never meets a guard.
 * Python calls these functions under the tracker's lock, and the fault handler never does.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "handler.h"

#define MAX_EDGES (1 << 17)

/* An address at which `uses` spans start or end. Its counts hold up to the next edge. */
struct edge { uintptr_t address; int readers, writers, uses; };

static struct edge edges[MAX_EDGES]; /* in order of address, from 0 to UINTPTR_MAX */
static int edge_count;

/* The last edge that is not after an address. */
static struct edge *find(uintptr_t address) {
    int low = 0, high = edge_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (edges[middle].address <= address) low = middle;
        else high = middle;
    }
    return &edges[low];
}

static struct edge *split(uintptr_t address) {
    struct edge *edge = find(address);
    if (edge->address == address) return edge;
    memmove(edge + 1, edge, (edges + edge_count++ - edge) * sizeof *edge);
    edge[1].address = address, edge[1].uses = 0;
    return edge + 1;
}

static void use(struct edge *edge, int change) {
    if (!(edge->uses += change))
        memmove(edge, edge + 1, (edges + --edge_count - edge) * sizeof *edge);
}

static int protection_of(const struct edge *edge) {
    return edge->writers ? PROT_NONE : edge->readers ? PROT_READ : PROT_READ | PROT_WRITE;
}

void sc_clear_counts(void) {
    edges[0] = (struct edge){0}, edges[1] = (struct edge){UINTPTR_MAX};
    edge_count = 2;
}

/* Add a span with a `change` of 1, or take it away with -1. Returns 0 if there is no room for it. */
int sc_count(uintptr_t start, uintptr_t end, int is_write, int change) {
    if (change > 0 && edge_count > MAX_EDGES - 2) return 0;
    struct edge *first = split(start), *last = split(end);
    for (struct edge *edge = first; edge < last; edge++)
        *(is_write ? &edge->writers : &edge->readers) += change;
    use(last, change);
    use(first, change);
    return 1;
}

/* Bring the pages around some bytes up to date. Returns 0 if some of them could not be guarded. */
int sc_update(uintptr_t start, uintptr_t end) {
    uintptr_t page = getpagesize();
    start &= -page, end = roundup(end, page);
    const struct edge *edge = find(start);
    int current = 0, is_done = 1;
    for (uintptr_t at = start, next; at < end; at = next) {
        while (edge[1].address <= at) edge++;
        int protection = protection_of(edge);
        next = MAX(edge[1].address & -page, at + page);
        while (edge[1].address < next) protection |= protection_of(++edge);
        if (protection != current && start < at) is_done &= sc_protect(start, at, current), start = at;
        current = protection;
    }
    return sc_protect(start, end, current) && is_done;
}
