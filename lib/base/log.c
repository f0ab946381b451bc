#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/clock.h"

struct bh_log_config bh_log_config = { .fd = STDERR_FILENO, .level = BH_LOG_WARNING };

/* Converts a time to a date by arithmetic. gmtime opens the zone files, which a jail forbids. */
static struct tm civil_time(int64_t unix_s)
{
	static const int month_days[] = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };
	struct tm tm = { .tm_year = 70,
			 .tm_mday = (int)(unix_s / 86400) + 1,
			 .tm_hour = (int)(unix_s / 3600 % 24),
			 .tm_min = (int)(unix_s / 60 % 60),
			 .tm_sec = (int)(unix_s % 60) };

	for (;;) {
		int days = month_days[tm.tm_mon] + (tm.tm_mon == 1 && __isleap(tm.tm_year + 1900));

		if (tm.tm_mday <= days)
			return tm;
		tm.tm_mday -= days;
		tm.tm_mon = (tm.tm_mon + 1) % 12;
		tm.tm_year += tm.tm_mon == 0;
	}
}

const char *bh_timestamp(int64_t unix_ns, char out[static BH_TIMESTAMP_SIZE])
{
	uint64_t ns = bh_max(unix_ns, 0);
	struct tm tm = civil_time((int64_t)(ns / BH_NS_PER_S));
	char text[96];

	snprintf(text, sizeof(text), "%04d-%02d-%02dT%02d:%02d:%02d.%09uZ", tm.tm_year + 1900,
		 tm.tm_mon + 1, tm.tm_mday, tm.tm_hour, tm.tm_min, tm.tm_sec,
		 (unsigned)(ns % BH_NS_PER_S));
	return memcpy(out, text, BH_TIMESTAMP_SIZE);
}

static void append_quoted(struct bh_buf *line, const char *text)
{
	bh_buf_append(line, "\"", 1);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			bh_buf_printf(line, "\\%c", *text);
		else if (*text == '\n')
			bh_buf_append(line, "\\n", 2);
		else if ((unsigned char)*text < ' ' || *text == '\x7f')
			bh_buf_printf(line, "\\u%04x", *text);
		else
			bh_buf_append(line, text, 1);
	}
	bh_buf_append(line, "\"", 1);
}

void bh_log(enum bh_log_level level, const char *format, ...)
{
	static const char *const names[] = { "error", "warning", "info", "debug" };
	bh_auto(bh_buf_free) struct bh_buf line = { 0 };
	char message[4096], now[BH_TIMESTAMP_SIZE];
	int saved_errno = errno;
	va_list args;

	if (level > bh_log_config.level || bh_log_config.fd < 0)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	bh_timestamp(bh_clock_ns(CLOCK_REALTIME), now);

	if (bh_log_config.json) {
		bh_buf_printf(&line, "{\"level\":\"%s\",\"msg\":", names[level]);
		append_quoted(&line, message);
		bh_buf_printf(&line, ",\"time\":\"%s\"}\n", now);
	} else {
		bh_buf_printf(&line, "time=\"%s\" level=%s msg=", now, names[level]);
		append_quoted(&line, message);
		bh_buf_append(&line, "\n", 1);
	}
	/* One write, so that lines never mix. A log that is full loses the line. */
	(void)!write(bh_log_config.fd, line.data, line.size);
	errno = saved_errno;
}
