/* The end of what a VM's processes and its guest kernel printed. All of it is untrusted. */
#pragma once

#include <pthread.h>

#include "base/macro.h"

#define CONSOLE_SIZE 8192

/* Starts zeroed but for the lock. Thread-safe. */
struct console {
	pthread_mutex_t lock;
	size_t size;
	size_t logged;	     /* how much of the text the debug log has had */
	unsigned lines_left; /* that may still go to the debug log */
	char text[CONSOLE_SIZE + 1];
};

/* Drops the oldest text to make room. */
void console_append(struct console *console, const char *data, size_t size);

/* As many of the last lines as fit, without the final newline. */
void console_tail(struct console *console, char *out, size_t size);

/* The rest of the first line that holds marker, from the marker on. */
bool console_find(struct console *console, const char *marker, char *out, size_t size);
