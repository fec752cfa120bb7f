/* Preloaded into a server, adds the seconds in the file that WRONG_CLOCK names to its wall clock. */

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && clock == CLOCK_REALTIME) {
        char text[32] = {0};
        int file = open(getenv("WRONG_CLOCK"), O_RDONLY | O_CLOEXEC);
        if (read(file, text, sizeof text - 1) > 0) {
            time->tv_sec += atoll(text);
        }
        close(file);
    }
    return status;
}
