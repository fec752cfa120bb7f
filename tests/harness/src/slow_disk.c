// Preloaded into `gantry up` and its servers, to make one member's disk slow.
//
// A sync below a directory that has a file `sync-delay` takes as many milliseconds as that file says.
// The file is read again while waiting, so changing it also ends a hang.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long delay_ms(int fd) {
    char path[4096], link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path - 64);
    if (length <= 0) return 0;
    path[length] = 0;
    for (char *end = path + length; end; end = strrchr(path, '/')) {
        strcpy(end, "/sync-delay");
        FILE *file = fopen(path, "re");
        *end = 0;
        if (file) {
            long delay = 0;
            if (fscanf(file, "%ld", &delay) != 1) delay = 0;
            fclose(file);
            return delay;
        }
    }
    return 0;
}

static void linger(int fd) {
    for (long began = now_ms(); now_ms() - began < delay_ms(fd);) usleep(20000);
}

int fsync(int fd) {
    linger(fd);
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
    linger(fd);
    return syscall(SYS_fdatasync, fd);
}
