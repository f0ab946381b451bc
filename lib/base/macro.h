/* The few language extensions that every file may use. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BH_KIB (UINT64_C(1) << 10)
#define BH_MIB (UINT64_C(1) << 20)
#define BH_GIB (UINT64_C(1) << 30)

/* What some editors put before UTF-8. */
#define BH_BYTE_ORDER_MARK "\xef\xbb\xbf"

#define bh_countof(array) (sizeof(array) / sizeof((array)[0]))
#define bh_container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#define bh_printf(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* These three evaluate an argument twice. */
#define bh_min(a, b) ((a) < (b) ? (a) : (b))
#define bh_max(a, b) ((a) > (b) ? (a) : (b))
#define bh_round_up(value, unit) (((value) + (unit)-1) / (unit) * (unit))

/* Runs destructor(&variable) when the variable leaves its scope. */
#define bh_auto(destructor) __attribute__((cleanup(destructor)))

/* Defines NAMEp, the bh_auto form of a destructor NAME that accepts NULL. */
#define BH_DEFINE_AUTO(type, name)                \
	static inline void name##p(type *pointer) \
	{                                         \
		int saved_errno = errno;          \
		name(*pointer);                   \
		errno = saved_errno;              \
	}

/* Moves a pointer out of a variable, leaving NULL. */
#define bh_take(pointer)                                    \
	({                                                  \
		__typeof__(*(pointer)) taken_ = *(pointer); \
		*(pointer) = NULL;                          \
		taken_;                                     \
	})

#define bh_swap(a, b)                         \
	do {                                  \
		__typeof__(*(a)) was_ = *(a); \
		*(a) = *(b);                  \
		*(b) = was_;                  \
	} while (0)

/* Moves a descriptor out of a variable, leaving -1. */
static inline int bh_take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline void bh_closep(int *fd)
{
	int saved_errno = errno;

	if (*fd >= 0)
		close(bh_take_fd(fd));
	errno = saved_errno;
}

static inline void bh_freep(void *pointer)
{
	free(*(void **)pointer);
}

/* Whether two strings, either of which may be NULL, are equal. */
static inline bool bh_streq(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Whether so many leading bits are equal, as with two addresses in one network. */
static inline bool bh_same_bits(const uint8_t *a, const uint8_t *b, unsigned bits)
{
	unsigned whole = bits / 8, rest = bits % 8;

	return memcmp(a, b, whole) == 0 && (rest == 0 || (a[whole] ^ b[whole]) >> (8 - rest) == 0);
}

/* Returns what follows the prefix in text, or NULL if text does not start with it. */
static inline const char *bh_skip_prefix(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}
