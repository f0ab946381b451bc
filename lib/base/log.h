/* The process's log, in runc's two formats. Thread-safe once it is set up. */
#pragma once

#include "base/macro.h"

enum bh_log_level {
	BH_LOG_ERROR,
	BH_LOG_WARNING,
	BH_LOG_INFO,
	BH_LOG_DEBUG,
};

struct bh_log_config {
	int fd; /* -1 discards */
	bool json;
	enum bh_log_level level; /* the most detailed one that is written */
};

/* Where the log goes. By default warnings and errors go to stderr, as text. */
extern struct bh_log_config bh_log_config;

/* Writes one line, whatever bytes the message holds. Keeps errno. */
void bh_log(enum bh_log_level level, const char *format, ...) bh_printf(2);

#define bh_error(...) bh_log(BH_LOG_ERROR, __VA_ARGS__)
#define bh_warn(...) bh_log(BH_LOG_WARNING, __VA_ARGS__)
#define bh_info(...) bh_log(BH_LOG_INFO, __VA_ARGS__)
#define bh_debug(...) bh_log(BH_LOG_DEBUG, __VA_ARGS__)

#define BH_TIMESTAMP_SIZE sizeof("2006-01-02T15:04:05.999999999Z")

/* Formats a time as RFC 3339, in UTC, with nanoseconds. */
const char *bh_timestamp(int64_t unix_ns, char out[static BH_TIMESTAMP_SIZE]);
