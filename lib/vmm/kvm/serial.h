/* A 16550A UART that only transmits: the guest kernel's log. Thread-safe. */
#pragma once

#include <pthread.h>

#include "base/macro.h"

#define SERIAL_PORT_COUNT 8

/* All that the guest can set, so all that a template holds. Every value is valid. */
struct serial_registers {
	uint8_t divisor[2];
	uint8_t ier, fcr, lcr, mcr, scratch;
	uint8_t empty_pending; /* the "transmitter empty" interrupt has not been read yet */
};

/* Starts zeroed but for the first three. */
struct serial {
	int out_fd; /* written a line at a time */
	void (*interrupt)(struct serial *serial);
	pthread_mutex_t mutex;

	struct serial_registers registers;
	size_t line_size;
	char line[256];
};

uint8_t serial_read(struct serial *serial, unsigned offset);
void serial_write(struct serial *serial, unsigned offset, uint8_t value);

/* Writes out an unfinished line. */
void serial_flush(struct serial *serial);
