// The NVTX ranges of NCCL and of XLA, with their payloads, as a library for the tests' Python programs.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <string.h>

#define COUNT(list) (sizeof(list) / sizeof(*(list)))
#define ENTRY(kind, label, owner, field) \
    {.type = NVTX_PAYLOAD_ENTRY_TYPE_##kind, .name = label, .offset = offsetof(owner, field)}
#define STRING(label, owner, field) ENTRY(NVTX_REGISTERED_STRING_HANDLE, label, owner, field)

// An id of zero leaves the choice to the tool, as XLA does. NCCL has its own ids.
static uint64_t schema(const char *domain, uint64_t id, const nvtxPayloadSchemaEntry_t *entries, size_t count, size_t size) {
    nvtxPayloadSchemaAttr_t attributes = {
        .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE |
                     (id ? NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID : 0),
        .name = (const char *)1, // The mask leaves it out, so it must not be read.
        .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
        .entries = entries,
        .numEntries = count,
        .payloadStaticSize = size,
        .schemaId = id ? NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + id : 0,
    };
    return nvtxPayloadSchemaRegister(nvtxDomainCreateA(domain), &attributes);
}

static void push(const char *domain_name, const char *name, uint64_t id, const void *payload, size_t size) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA(domain_name);
    nvtxPayloadData_t data = {id, size, payload};
    nvtxEventAttributes_t attributes = {
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .payloadType = payload ? NVTX_PAYLOAD_TYPE_EXT : 0,
        .reserved0 = payload ? 1 : 0,
        .payload.ullValue = (uintptr_t)&data,
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtxDomainRegisterStringA(domain, name),
    };
    nvtxDomainRangePushEx(domain, &attributes);
}

void push_plain(const char *domain, const char *name) { push(domain, name, 0, NULL, 0); }
void pop(const char *domain) { nvtxDomainRangePop(nvtxDomainCreateA(domain)); }

// The payload comes with the pop. For a split, `ranks` is the size of the parent.
void nccl_create(uint64_t hash, int ranks, int is_split) {
    typedef struct { uint64_t hash; int ranks, color; } Created;
    const nvtxPayloadSchemaEntry_t entries[] = {
        ENTRY(UINT64, "NCCL communicator ID", Created, hash),
        ENTRY(INT, "No. of ranks", Created, ranks),
        ENTRY(INT, "Color", Created, color),
    };
    Created created = {hash, ranks, 0};
    push_plain("NCCL", is_split ? "ncclCommSplit" : "ncclCommInitRankConfig");
    uint64_t id = schema("NCCL", is_split ? 13 : 11, entries, is_split ? 3 : 2, sizeof created);
    nvtxRangePopPayload(nvtxDomainCreateA("NCCL"), &(nvtxPayloadData_t){id, sizeof created, &created}, 1);
}

void nccl_push(const char *name, uint64_t hash, size_t bytes) {
    typedef struct { uint64_t hash; size_t bytes; int op; } Message;
    const nvtxPayloadSchemaEntry_t entries[] = {
        ENTRY(UINT64, "NCCL communicator ID", Message, hash),
        ENTRY(SIZE, "Message size [bytes]", Message, bytes),
        {.type = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + 24, .name = "Reduction operation", .offset = offsetof(Message, op)},
    };
    // The padding holds whatever was on the stack.
    static int garbage;
    Message message;
    memset(&message, ++garbage, sizeof message);
    message.hash = hash, message.bytes = bytes, message.op = 0;
    push("NCCL", name, schema("NCCL", 5, entries, COUNT(entries), sizeof message), &message, sizeof message);
}

// Null stands for a handle that was never initialized.
static nvtxStringHandle_t string(const char *text) {
    return text ? nvtxDomainRegisterStringA(nvtxDomainCreateA("TSL"), text) : (nvtxStringHandle_t)0xdead0;
}

void xla_push_program(const char *title, const char *common_locations) {
    typedef struct { char strings[64]; nvtxStringHandle_t name, locations; int32_t id; } Program;
    const nvtxPayloadSchemaEntry_t entries[] = {
        STRING("Name", Program, name),
        ENTRY(INT32, "Unique ID", Program, id),
        STRING("Common source locations", Program, locations),
    };
    static uint64_t id;
    if (!id) id = schema("TSL", 0, entries, COUNT(entries), sizeof(Program));
    push("TSL", title, id, &(Program){.name = string(title), .locations = string(common_locations)}, sizeof(Program));
}

void xla_push_thunk(const char *title, const char *hlo, const char *locations, const char *called_hlo) {
    typedef struct { nvtxStringHandle_t hlo, locations, called_hlo; } Thunk;
    const nvtxPayloadSchemaEntry_t entries[] = {
        STRING("HLO", Thunk, hlo),
        STRING("Source locations", Thunk, locations),
        STRING("Called HLO", Thunk, called_hlo),
    };
    static uint64_t id;
    if (!id) id = schema("TSL", 0, entries, COUNT(entries), sizeof(Thunk));
    push("TSL", title, id, &(Thunk){string(hlo), string(locations), string(called_hlo)}, sizeof(Thunk));
}
