// Stands in for libc10, and counts the reports that torch.profiler would get.
#include "c10.h"

_Atomic long c10_reports;

void report_usage(void *address, int64_t bytes, size_t allocated, size_t reserved, Device device) {
    c10_reports += address && bytes && allocated <= reserved && device.type == 1;
}

void report_failure(int64_t bytes, size_t allocated, size_t reserved, Device device) {
    c10_reports += bytes && allocated <= reserved && device.type == 1;
}
