// What the files of the fake libcupti share. FAKE_CUPTI_VERSION is the API version being imitated.
#pragma once

#include "../tools.h"

// library.c
Tools *driver(void);
CUptiResult admit(const char *function);
uint32_t claimed_version(void); // FAKE_CUPTI_CLAIMS, for a release that has no build of its own.

// Opens a CUPTI call: aborts in a forked child, and fails if FAKE_CUPTI_FAIL names the call.
#define ADMIT()                                                                                    \
    do {                                                                                           \
        CUptiResult refusal = admit(__func__);                                                     \
        if (refusal != CUPTI_SUCCESS) return refusal;                                              \
    } while (0)

// callbacks.c
void drop_subscriber(void);

// clock.c
int64_t clock_offset(uint64_t earlier); // CUPTI's clock minus the driver's, given a recent driver time.

// records.c
CUpti_ActivityKind record_kind(const Work *work);
size_t record_size(CUpti_ActivityKind kind);
size_t instruction_size(void); // Of CUpti_PCSamplingPCData.
void record_write(uint8_t *at, const Work *work, int64_t offset);
void records_blank_unfinished(uint8_t *buffer, size_t used, uint64_t now);

// buffers.c
void buffers_start(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete);
bool buffers_started(void);
void buffers_append(const Work *work);
void buffers_flush(bool forced);
bool buffers_was_forced_out(const uint8_t *bytes); // It is the last buffer that a forced flush has completed.
