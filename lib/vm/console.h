/* The end of what a VM's processes and its guest kernel printed. All of it is untrusted. */
#pragma once

#include <pthread.h>

#include "base/macro.h"

#define CONSOLE_SIZE 8192

/* Gets a line that the VM has for its user. It is printable, but the guest may have chosen it. */
typedef void console_listener(void *context, const char *text);

/* Starts zeroed but for the lock. Thread-safe. */
struct console {
	pthread_mutex_t lock;
	size_t size;
	size_t logged;	     /* how much of the text has been passed on */
	unsigned lines_left; /* that may still go to the debug log */
	console_listener *listener;
	void *context;
	unsigned notices; /* that the listener has had */
	char text[CONSOLE_SIZE + 1];
};

/* Sets the listener, which whoever appends the first few notices calls with them. */
void console_listen(struct console *console, console_listener *listener, void *context);

/* Drops the oldest text to make room. */
void console_append(struct console *console, const char *data, size_t size);

/* Copies as many of the last lines as fit, without the final newline. */
void console_tail(struct console *console, char *out, size_t size);

/* Copies the rest of the first line that holds marker, from the marker on. */
bool console_find(struct console *console, const char *marker, char *out, size_t size);
