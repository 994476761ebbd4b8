/* Counts the readers and writers in flight for each byte, and derives each page's protection.
 *
 * A page forbids only what is forbidden for every one of its bytes, so a legal access never
 * faults. Python calls these functions with the tracker's lock held. The fault handler never
 * calls them.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "handler.h"

#define MAX_EDGES (1 << 17)

/* An address at which spans start or end, and `references` is the number of those spans.
 * `readers` and `writers` apply to the bytes from this edge to the next. */
struct edge { uintptr_t address; int readers, writers, references; };

static struct edge edges[MAX_EDGES]; /* in order of address, from 0 to UINTPTR_MAX */
static int edge_count;

/* Return the last edge at or before the address. */
static struct edge *find_edge(uintptr_t address) {
    int low = 0, high = edge_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (edges[middle].address <= address) low = middle;
        else high = middle;
    }
    return &edges[low];
}

/* Return the edge at the address, inserting one if there is none. */
static struct edge *split_at(uintptr_t address) {
    struct edge *edge = find_edge(address);
    if (edge->address == address) return edge;
    memmove(edge + 1, edge, (edges + edge_count++ - edge) * sizeof *edge);
    edge[1].address = address, edge[1].references = 0;
    return edge + 1;
}

/* Remove the edge once no span starts or ends there. */
static void change_references(struct edge *edge, int change) {
    if (!(edge->references += change))
        memmove(edge, edge + 1, (edges + --edge_count - edge) * sizeof *edge);
}

static int protection_of(const struct edge *edge) {
    return edge->writers ? PROT_NONE : edge->readers ? PROT_READ : PROT_READ | PROT_WRITE;
}

void sc_clear_counts(void) {
    edges[0] = (struct edge){0}, edges[1] = (struct edge){UINTPTR_MAX};
    edge_count = 2;
}

/* Add a span if `change` is 1, or remove it if -1. Returns 0 if the table is too full to add. */
int sc_count_span(uintptr_t start, uintptr_t end, int is_write, int change) {
    if (change > 0 && edge_count > MAX_EDGES - 2) return 0;
    struct edge *first = split_at(start), *last = split_at(end);
    for (struct edge *edge = first; edge < last; edge++)
        *(is_write ? &edge->writers : &edge->readers) += change;
    change_references(last, change);
    change_references(first, change);
    return 1;
}

/* Update the protection of every page that these bytes touch, from the counts. Returns 0 if some
 * page could not be guarded. */
int sc_update_pages(uintptr_t start, uintptr_t end) {
    uintptr_t page = getpagesize();
    start &= -page, end = roundup(end, page);
    const struct edge *edge = find_edge(start);
    int current = 0, succeeded = 1;
    for (uintptr_t at = start, next; at < end; at = next) {
        while (edge[1].address <= at) edge++;
        int protection = protection_of(edge);
        next = MAX(edge[1].address & -page, at + page);
        while (edge[1].address < next) protection |= protection_of(++edge);
        if (protection != current && start < at)
            succeeded &= sc_protect(start, at, current), start = at;
        current = protection;
    }
    return sc_protect(start, end, current) && succeeded;
}
