/*
 * The last close of a KVM machine or a fanotify group waits for grace periods in the kernel, 10 ms
 * and more. A process pays that as it exits, before it can be reaped, and so would every `delete`.
 */
#pragma once

/*
 * Keeps fd's file open until just after this process has exited, and has the kernel close it in the
 * background. Call it before the seccomp filter is in place. Where the host has no io_uring, it
 * does nothing.
 */
void defer_close(int fd);
