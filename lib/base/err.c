#include "base/err.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

static void append(struct bh_err *err, const char *text)
{
	size_t used = strlen(err->text);
	size_t size = strnlen(text, sizeof(err->text) - 1 - used);

	memcpy(err->text + used, text, size);
	err->text[used + size] = '\0';
}

void bh_err_set(struct bh_err *err, int code, bool explain, const char *format, ...)
{
	struct bh_err fresh = { .code = code > 0 ? code : EIO }; /* an argument may be err->text */
	char cause[128];
	va_list args;

	va_start(args, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, args);
	va_end(args);
	if (explain) {
		snprintf(cause, sizeof(cause), ": %s",
			 strerrordesc_np(fresh.code) ?: "unknown error");
		cause[2] = (char)tolower(cause[2]);
		append(&fresh, cause);
	}
	*err = fresh;
}

void bh_err_prepend(struct bh_err *err, const char *format, ...)
{
	struct bh_err outer = { .code = err->code };
	va_list args;

	va_start(args, format);
	vsnprintf(outer.text, sizeof(outer.text) / 2, format, args);
	va_end(args);
	append(&outer, ": ");
	append(&outer, err->text);
	*err = outer;
}

int bh_err_own(struct bh_err *err)
{
	/* No replacement is longer than its phrase. */
	static const char *const phrases[][2] = {
		{ "no such file or directory", "it is missing" },
		{ "not a directory", "not a folder" },
		{ "is a directory", "is a folder" },
		{ "permission denied", "access refused" },
		{ "operation not permitted", "not allowed" },
	};

	for (size_t i = 0; i < bh_countof(phrases); i++) {
		size_t old_size = strlen(phrases[i][0]), new_size = strlen(phrases[i][1]);
		char *found;

		while ((found = strcasestr(err->text, phrases[i][0]))) {
			memmove(found + new_size, found + old_size, strlen(found + old_size) + 1);
			memcpy(found, phrases[i][1], new_size);
		}
	}
	return bh_err_result(err);
}
