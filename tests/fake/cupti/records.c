// Activity records, in the layouts of NVIDIA's headers. This file alone is built with the imitated release's own.
#include "internal.h"

#include <cupti_pcsampling.h>
#include <string.h>

// The structs that each release's cupti_activity.h names for the kinds.
#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 KernelRecord;
#elif CUPTI_API_VERSION > 18
typedef CUpti_ActivityKernel9 KernelRecord;
#else
typedef CUpti_ActivityKernel8 KernelRecord;
#endif
#if CUPTI_API_VERSION > 18
typedef CUpti_ActivityMemcpy6 CopyRecord;
typedef CUpti_ActivityGraphTrace2 GraphRecord;
#else
typedef CUpti_ActivityMemcpy5 CopyRecord;
typedef CUpti_ActivityGraphTrace GraphRecord;
#endif
typedef CUpti_ActivityMemcpyPtoP4 PeerCopyRecord;
typedef CUpti_ActivityMemset4 MemsetRecord;

_Static_assert(FAKE_CUPTI_VERSION < 18 || FAKE_CUPTI_VERSION == CUPTI_API_VERSION, "another release's headers");

// Records grow with every release. This much filler defeats a reader that steps by sizeof.
enum { PADDING = 24, FILLER = 0xa5 };

// Which kernels get broken timestamps, and how.
static const char *bad_times;
static long bad_every;
// "DIRECTION FROM TO", by the ends of the enumerators' names: what every copy claims to be.
static const char *copy_kinds;

__attribute__((constructor)) static void read_knobs(void) {
    bad_times = getenv("FAKE_CUPTI_BAD_TIMES");
    bad_every = knob("FAKE_CUPTI_BAD_EVERY", 1);
    copy_kinds = getenv("FAKE_CUPTI_COPY_KINDS");
}

CUpti_ActivityKind record_kind(const Work *work) {
    static const CUpti_ActivityKind kinds[] = {
        [WORK_KERNEL] = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
        [WORK_COPY] = CUPTI_ACTIVITY_KIND_MEMCPY,
        [WORK_PEER_COPY] = CUPTI_ACTIVITY_KIND_MEMCPY2,
        [WORK_MEMSET] = CUPTI_ACTIVITY_KIND_MEMSET,
        [WORK_GRAPH] = CUPTI_ACTIVITY_KIND_GRAPH_TRACE,
    };
    return kinds[work->kind];
}

size_t record_size(CUpti_ActivityKind kind) {
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(KernelRecord) + PADDING;
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CopyRecord) + PADDING;
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return sizeof(PeerCopyRecord) + PADDING;
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(MemsetRecord) + PADDING;
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: return sizeof(GraphRecord) + PADDING;
    default: abort();
    }
}

size_t instruction_size(void) { return sizeof(CUpti_PCSamplingPCData); }

static void spoil_times(KernelRecord *kernel) {
    static long seen;
    if (!bad_times || ++seen % bad_every != 0) return;
    uint64_t start = kernel->start, end = kernel->end, second = 1000000000;
    if (strcmp(bad_times, "zero") == 0) kernel->start = kernel->end = 0;
    if (strcmp(bad_times, "reversed") == 0) kernel->start = end, kernel->end = start;
    if (strcmp(bad_times, "early") == 0) kernel->start -= 10 * second, kernel->end -= 10 * second;
}

// Fields that the imitated version lacks keep the filler.
#define FILL_COMMON(record)                                                                        \
    record->kind = record_kind(work);                                                              \
    record->start = work->start + offset;                                                          \
    record->end = work->end + offset;                                                              \
    record->deviceId = work->device;                                                               \
    record->contextId = work->context;                                                             \
    record->streamId = work->stream;                                                               \
    record->correlationId = work->correlation;                                                     \
    record->reserved0 = (void *)work->end;                                                         \
    if (FAKE_CUPTI_VERSION >= 13) record->graphNodeId = work->graph_node;                          \
    if (FAKE_CUPTI_VERSION >= 14) record->graphId = work->graph

#define FILL_COPY(record)                                                                          \
    FILL_COMMON(record);                                                                           \
    record->copyKind = work->direction;                                                            \
    record->srcKind = memory_kind(work, work->direction == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD);       \
    record->dstKind = memory_kind(work, work->direction == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);       \
    record->flags = CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC;                                              \
    record->bytes = work->bytes

static uint8_t memory_kind(const Work *work, bool host) {
    if (host && work->is_pinned) return CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    return host ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
}

static void write_kernel(KernelRecord *record, const Work *work, int64_t offset) {
    FILL_COMMON(record);
    record->name = work->name;
    record->gridX = work->grid[0];
    record->gridY = work->grid[1];
    record->gridZ = work->grid[2];
    record->blockX = work->block[0];
    record->blockY = work->block[1];
    record->blockZ = work->block[2];
    record->registersPerThread = 32;
    record->staticSharedMemory = 256;
    record->dynamicSharedMemory = work->shared_bytes;
    record->localMemoryPerThread = 0;
    record->completed = record->queued = record->submitted = CUPTI_TIMESTAMP_UNKNOWN;
    spoil_times(record);
}

static uint8_t named_kind(const char *name) {
#define DIRECTION(end) if (strcmp(name, #end) == 0) return CUPTI_ACTIVITY_MEMCPY_KIND_##end;
#define MEMORY(end) if (strcmp(name, #end) == 0) return CUPTI_ACTIVITY_MEMORY_KIND_##end;
    DIRECTION(HTOD) DIRECTION(DTOH) DIRECTION(HTOA) DIRECTION(ATOH) DIRECTION(ATOA)
    DIRECTION(ATOD) DIRECTION(DTOA) DIRECTION(DTOD) DIRECTION(HTOH) DIRECTION(PTOP)
    MEMORY(PAGEABLE) MEMORY(PINNED) MEMORY(DEVICE) MEMORY(ARRAY) MEMORY(MANAGED)
    MEMORY(DEVICE_STATIC) MEMORY(MANAGED_STATIC)
    abort();
}

static void write_copy(CopyRecord *record, const Work *work, int64_t offset) {
    FILL_COPY(record);
    char direction[16], from[16], to[16];
    if (copy_kinds && sscanf(copy_kinds, "%15s %15s %15s", direction, from, to) == 3)
        record->copyKind = named_kind(direction), record->srcKind = named_kind(from), record->dstKind = named_kind(to);
    record->runtimeCorrelationId = 0;
}

static void write_peer_copy(PeerCopyRecord *record, const Work *work, int64_t offset) {
    FILL_COPY(record);
    record->srcDeviceId = work->device;
    record->dstDeviceId = work->peer_device;
}

static void write_memset(MemsetRecord *record, const Work *work, int64_t offset) {
    FILL_COMMON(record);
    record->value = 0;
    record->bytes = work->bytes;
    record->flags = CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC;
    record->memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
}

static void write_graph(GraphRecord *record, const Work *work, int64_t offset) {
    *record = (GraphRecord){
        .kind = record_kind(work),
        .correlationId = work->correlation,
        .start = work->start + offset,
        .end = work->end + offset,
        .deviceId = work->device,
        .graphId = work->graph,
        .contextId = work->context,
        .streamId = work->stream,
        .reserved = (void *)work->end,
    };
}

void record_write(uint8_t *at, const Work *work, int64_t offset) {
    memset(at, FILLER, record_size(record_kind(work)));
    switch (work->kind) {
    case WORK_KERNEL: write_kernel((void *)at, work, offset); break;
    case WORK_COPY: write_copy((void *)at, work, offset); break;
    case WORK_PEER_COPY: write_peer_copy((void *)at, work, offset); break;
    case WORK_MEMSET: write_memset((void *)at, work, offset); break;
    case WORK_GRAPH: write_graph((void *)at, work, offset); break;
    }
}

// reserved0 holds the time at which the work finishes, on the driver's clock.
#define BLANK_AS(Type) BLANK_BY(Type, reserved0)
#define BLANK_BY(Type, field)                                                                      \
    if ((uint64_t)((Type *)at)->field > now) ((Type *)at)->start = ((Type *)at)->end = 0

void records_blank_unfinished(uint8_t *buffer, size_t used, uint64_t now) {
    for (uint8_t *at = buffer; at < buffer + used; at += record_size(((CUpti_Activity *)at)->kind)) {
        switch (((CUpti_Activity *)at)->kind) {
        case CUPTI_ACTIVITY_KIND_MEMCPY: BLANK_AS(CopyRecord); break;
        case CUPTI_ACTIVITY_KIND_MEMCPY2: BLANK_AS(PeerCopyRecord); break;
        case CUPTI_ACTIVITY_KIND_MEMSET: BLANK_AS(MemsetRecord); break;
        case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: BLANK_BY(GraphRecord, reserved); break;
        default: BLANK_AS(KernelRecord);
        }
    }
}
