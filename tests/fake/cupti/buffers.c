// The client's activity buffers, from request to completion. A worker thread completes full ones.
// A buffer with an unfinished record is held back, unless a flush is forced. From CUDA 13, each thread fills its own.
#include "internal.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 200 };

typedef struct Buffer {
    uint8_t *bytes;
    size_t size, used, records, max_records;
    uint64_t finished_at;
    unsigned owner;
    struct Buffer *next;
} Buffer;

static CUpti_BuffersCallbackRequestFunc request;
static _Atomic CUpti_BuffersCallbackCompleteFunc complete;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // Guards `filling` and `full`.
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static Buffer *filling, *full;

// Held while buffers are handed over, so that a flush returns after those of the worker.
static pthread_mutex_t delivery = PTHREAD_MUTEX_INITIALIZER;

// Moves a buffer from `filling` to `full`.
static void retire(Buffer **link) {
    Buffer **end = &full, *buffer = *link;
    while (*end) end = &(*end)->next;
    *end = buffer;
    *link = buffer->next;
    buffer->next = NULL;
    pthread_cond_signal(&filled);
}

// Call with the lock.
static unsigned owner(void) {
    static unsigned last;
    static _Thread_local unsigned own;
    return FAKE_CUPTI_VERSION < 130000 ? 0 : own ?: (own = ++last);
}

static Buffer **own_link(void) {
    Buffer **link = &filling;
    for (unsigned own = owner(); *link && (*link)->owner != own;) link = &(*link)->next;
    return link;
}

static Buffer *request_buffer(size_t record) {
    Buffer *buffer = calloc(1, sizeof *buffer);
    buffer->owner = owner();
    request(&buffer->bytes, &buffer->size, &buffer->max_records);
    if (!buffer->bytes || buffer->size < record || (uintptr_t)buffer->bytes % 8 != 0) {
        fputs("fake libcupti: the client gave no usable buffer\n", stderr);
        abort();
    }
    return buffer;
}

void buffers_append(const Work *work) {
    size_t size = record_size(record_kind(work));
    pthread_mutex_lock(&lock);
    Buffer **link = own_link();
    if (*link && (*link)->used + size > (*link)->size) retire(link), link = own_link();
    Buffer *buffer = *link ?: (*link = request_buffer(size));
    record_write(buffer->bytes + buffer->used, work, clock_offset(work->queued));
    buffer->used += size;
    if (work->end > buffer->finished_at) buffer->finished_at = work->end;
    if (++buffer->records == buffer->max_records) retire(link);
    pthread_mutex_unlock(&lock);
}

// Takes the full buffers whose work has ended by `time`, oldest first.
static Buffer *take_finished(uint64_t time, bool partial_too) {
    Buffer *taken = NULL, **end = &taken;
    pthread_mutex_lock(&lock);
    for (Buffer **link = &filling; partial_too && *link;) {
        if ((*link)->finished_at <= time) retire(link);
        else link = &(*link)->next;
    }
    for (Buffer **link = &full; *link;) {
        Buffer *buffer = *link;
        if (buffer->finished_at > time) {
            link = &buffer->next;
            continue;
        }
        *link = buffer->next;
        buffer->next = NULL;
        *end = buffer;
        end = &buffer->next;
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

static _Atomic(const uint8_t *) forced_out;

bool buffers_was_forced_out(const uint8_t *bytes) { return bytes == forced_out; }

static bool deliver(bool partial_too, bool forced) {
    pthread_mutex_lock(&delivery);
    uint64_t now = read_clock(CLOCK_MONOTONIC);
    Buffer *buffer = take_finished(forced ? UINT64_MAX : now, partial_too);
    bool any = buffer != NULL;
    while (buffer) {
        Buffer *next = buffer->next;
        if (buffer->finished_at > now) records_blank_unfinished(buffer->bytes, buffer->used, now);
        if (forced) forced_out = buffer->bytes;
        complete(NULL, 0, buffer->bytes, buffer->size, buffer->used);
        free(buffer);
        buffer = next;
    }
    pthread_mutex_unlock(&delivery);
    return any;
}

void buffers_flush(bool forced) { deliver(true, forced); }

static void *worker(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!full) pthread_cond_wait(&filled, &lock);
        pthread_mutex_unlock(&lock);
        if (!deliver(false, false)) usleep(POLL_MICROSECONDS);
    }
    return unused;
}

bool buffers_started(void) { return complete != NULL; }

void buffers_start(CUpti_BuffersCallbackRequestFunc on_request, CUpti_BuffersCallbackCompleteFunc on_complete) {
    request = on_request;
    if (atomic_exchange(&complete, on_complete)) return;

    // The worker takes no signals, so any that goes astray in a test went to the client's threads.
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}
