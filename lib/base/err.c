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

static enum bh_err_kind kind_of_failure(int code)
{
	switch (code) {
	case EAGAIN:
	case EDQUOT:
	case EMFILE:
	case ENFILE:
	case ENOBUFS:
	case ENOMEM:
	case ENOSPC:
		return BH_ERR_EXHAUSTED;
	case ENOSYS:
	case ENOTSUP:
		return BH_ERR_UNSUPPORTED;
	case ECANCELED:
		return BH_ERR_CANCELLED;
	case ETIMEDOUT:
		return BH_ERR_TIMEOUT;
	default:
		return BH_ERR_INTERNAL;
	}
}

static enum bh_err_kind kind_of_refusal(int code)
{
	switch (code) {
	case E2BIG:
	case EINVAL:
	case EMSGSIZE:
	case ENAMETOOLONG:
	case ERANGE:
		return BH_ERR_INVALID;
	case ENOENT:
	case ESRCH:
		return BH_ERR_NOT_FOUND;
	case EBUSY:
	case EEXIST:
		return BH_ERR_CONFLICT;
	case EACCES:
	case EPERM:
		return BH_ERR_DENIED;
	default:
		return kind_of_failure(code);
	}
}

void bh_err_set(struct bh_err *err, int code, bool explain, const char *format, ...)
{
	struct bh_err fresh = { .code = code > 0 ? code : EIO }; /* an argument may be err->text */
	char cause[128];
	va_list args;

	va_start(args, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, args);
	va_end(args);
	fresh.kind = (explain ? kind_of_failure : kind_of_refusal)(fresh.code);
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
	struct bh_err outer = *err;
	va_list args;

	va_start(args, format);
	vsnprintf(outer.text, sizeof(outer.text) / 2, format, args);
	va_end(args);
	append(&outer, ": ");
	append(&outer, err->text);
	*err = outer;
}
