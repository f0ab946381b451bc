/* Allocation that aborts when memory runs out. Cap a size that a peer chose before it gets here. */
#pragma once

#include <stdarg.h>

#include "base/macro.h"

/* Allocates zeroed memory. */
void *bh_alloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
#define bh_new(type) ((type *)bh_alloc(1, sizeof(type)))

void *bh_realloc(void *old, size_t count, size_t size) __attribute__((returns_nonnull));

/* Copies a string. Returns NULL for NULL. */
char *bh_strdup(const char *text);

/* Adds a copy of text to an array that grows. */
void bh_strings_add(char ***strings, size_t *count, const char *text);

char *bh_format(const char *format, ...) bh_printf(1) __attribute__((malloc, returns_nonnull));
char *bh_vformat(const char *format, va_list args)
	__attribute__((format(printf, 1, 0), malloc, nonnull(1), returns_nonnull));
