// Launches ten kernels and prints "ready". With "wait", it goes on launching until SIGTERM or SIGINT, and exits with 7.
// With "hang" it waits for a kernel of several seconds, and with "idle" it sleeps for as long.
#include "check.h"
#include "gpu.h"

#include <signal.h>

static volatile sig_atomic_t stopped;

static void stop(int signal) { stopped = signal; }

int main(int count, char **arguments) {
    signal(SIGTERM, stop);
    signal(SIGINT, stop);
    OK(gpu_launch("kernel", 1000, 10, 0));
    OK(gpu_sync());
    puts("ready");
    fflush(stdout);
    if (count > 1 && is(arguments[1], "idle")) sleep(8);
    if (count > 1 && is(arguments[1], "hang")) {
        OK(gpu_launch("endless", 8000000000, 1, 0));
        OK(gpu_sync());
    }
    if (count < 2 || !is(arguments[1], "wait")) return 0;
    while (!stopped) {
        OK(gpu_launch("later", 1000, 1, 0));
        usleep(5000);
    }
    return 7;
}
