#include "base/alloc.h"

#include <stdio.h>

static void *checked(void *memory)
{
	if (!memory) {
		fputs("bulkhead: out of memory\n", stderr);
		abort();
	}
	return memory;
}

void *bh_alloc(size_t count, size_t size)
{
	return checked(calloc(count ?: 1, size ?: 1));
}

void *bh_realloc(void *old, size_t count, size_t size)
{
	return checked(reallocarray(old, count ?: 1, size ?: 1));
}

char *bh_strdup(const char *text)
{
	return text ? checked(strdup(text)) : NULL;
}

void bh_strings_add(char ***strings, size_t *count, const char *text)
{
	*strings = bh_realloc(*strings, *count + 1, sizeof(char *));
	(*strings)[(*count)++] = bh_strdup(text);
}

char *bh_vformat(const char *format, va_list args)
{
	char *text;

	return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *bh_format(const char *format, ...)
{
	char *text;
	va_list args;

	va_start(args, format);
	text = bh_vformat(format, args);
	va_end(args);
	return text;
}
