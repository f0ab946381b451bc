/* Tells the containers' inotify watchers that they have missed some of the host's changes. */
#pragma once

#include <stdint.h>

/*
 * Queues IN_Q_OVERFLOW on each inotify instance that watches one of the file server's nodes. A 0
 * ends them, and an empty list stands for all. It blocks.
 */
void overflow_raise(const uint64_t *nodes);

/* Tells the server if any process watches one of its nodes. */
void overflow_seek_watchers(int share_fd);
