/* What the commands for images and named sandboxes share: the data folder, and how lists look. */
#pragma once

#include "cli.h"
#include "json/json.h"
#include "named/named.h"
#include "settings/settings.h"

/* Starts as { 0 }. */
struct data {
	struct settings *settings;
	struct store *store;
	struct named_host host;
};

int data_open(const struct globals *globals, struct data *out, struct bh_err *err);

/* Suits bh_auto. */
void data_close(struct data *data);

struct list_args {
	const char *format;
	bool quiet;
};

extern const struct cli_option list_options[];

/* How to show the entries of one kind. */
struct listing {
	enum store_kind kind;
	const char *heading;
	void (*add_row)(const struct data *data, const struct store_entry *entry,
			struct cli_table *table);
	void (*add_fields)(const struct data *data, const struct store_entry *entry,
			   struct json_writer *json);
};

/* Runs a command that has list_options. */
int data_list(const struct cli_call *call, const struct listing *listing, struct bh_err *err);

/* Does an action for each operand, and goes on after a failure. Returns the exit status. */
int data_for_each(const struct cli_call *call,
		  int (*action)(const struct data *data, const struct cli_call *call,
				const char *name, struct bh_err *err),
		  struct bh_err *err);

struct short_text {
	char text[32];
};

/* Such as "1.5GiB" and "3h". */
struct short_text data_format_size(uint64_t bytes);
struct short_text data_format_age(int64_t created_ns);
