/*
 * Spares: sandboxes that are started before anyone asks for them. A spare has no owner and no
 * token, is not in the table, and ends with us. Its entry stays locked. Thread-safe.
 *
 * Only images that every key may use have spares, and only those in which nothing runs but our own
 * programs: any other process would run before its time, and without its request's rules.
 */
#pragma once

#include "broker.h"

/* Starts the thread that keeps them, with spares of the shipped templates. */
int spares_start(struct bh_err *err);

/* Removes them all. */
void spares_stop(void);

/* Returns a running sandbox's entry, with the exclusive lock, or NULL. */
struct store_entry *spares_take(const struct store_entry *image);

/* Says that an image is in use. It gets spares if it may, in place of the least recently used. */
void spares_want(const struct store_entry *image);

uint32_t spares_count(void);
