#include "named/data.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"

int data_open(const struct globals *globals, struct data *out, struct bh_err *err)
{
	if (settings_load(globals->config, globals->engine, &out->settings, err) < 0 ||
	    store_open(out->settings->data_dir, &out->store, err) < 0)
		return bh_err_result(err);
	out->host = (struct named_host){ out->store, globals->config, globals->engine,
					 globals->policy, globals->systemd_cgroup };
	return 0;
}

void data_close(struct data *data)
{
	store_close(bh_take(&data->store));
	settings_free(bh_take(&data->settings));
}

const struct cli_option list_options[] = {
	CLI_STRING("format", 'f', struct list_args, format, "FORMAT",
		   "table (the default) or json"),
	CLI_FLAG("quiet", 'q', struct list_args, quiet, "print only the names"),
	CLI_END,
};

/* NULL if it has gone since it was listed, or cannot be read. */
static struct store_entry *peek(const struct data *data, enum store_kind kind, const char *name)
{
	struct store_entry *entry = NULL;
	struct bh_err err;

	if (store_get(data->store, kind, name, STORE_UNLOCKED, &entry, &err) < 0 &&
	    err.code != ENOENT)
		fprintf(stderr, "bulkhead: %s\n", err.text);
	return entry;
}

static void print_table(const struct data *data, const struct listing *listing,
			const struct store_names *all)
{
	struct cli_table table = { 0 };

	cli_table_row(&table, "%s", listing->heading);
	for (size_t i = 0; i < all->count; i++) {
		bh_auto(store_entry_freep) struct store_entry *entry =
			peek(data, listing->kind, all->names[i]);

		if (entry)
			listing->add_row(data, entry, &table);
	}
	cli_table_print(&table);
}

static void print_json(const struct data *data, const struct listing *listing,
		       const struct store_names *all)
{
	struct json_writer *json = json_writer_new(0);
	bh_auto(bh_freep) char *text = NULL;
	char when[BH_TIMESTAMP_SIZE];

	json_open_array(json, NULL);
	for (size_t i = 0; i < all->count; i++) {
		bh_auto(store_entry_freep) struct store_entry *entry =
			peek(data, listing->kind, all->names[i]);

		if (!entry)
			continue;
		json_open_object(json, NULL);
		json_put_string(json, "name", entry->name);
		json_put_string(json, "created", bh_timestamp(entry->record->created_ns, when));
		listing->add_fields(data, entry, json);
		json_close_object(json);
	}
	json_close_array(json);
	text = json_writer_finish(json);
	puts(text);
}

static void drop_spares(const struct data *data, enum store_kind kind, struct store_names *all)
{
	size_t kept = 0;

	for (size_t i = 0; i < all->count; i++) {
		bh_auto(store_entry_freep) struct store_entry *entry = NULL;
		struct bh_err ignored; /* it is listed, with the reason */

		store_get(data->store, kind, all->names[i], STORE_UNLOCKED, &entry, &ignored);
		if (entry && entry->record->spare)
			free(all->names[i]);
		else
			all->names[kept++] = all->names[i];
	}
	all->count = kept;
}

int data_list(const struct cli_call *call, const struct listing *listing, struct bh_err *err)
{
	const struct list_args *args = call->args;
	bh_auto(data_close) struct data data = { 0 };
	bh_auto(store_names_free) struct store_names all = { 0 };
	int json = cli_format_is_json(args->format, err);

	if (json < 0 || data_open(call->globals, &data, err) < 0 ||
	    store_list(data.store, listing->kind, &all, err) < 0)
		return bh_err_result(err);
	drop_spares(&data, listing->kind, &all);
	if (args->quiet)
		for (size_t i = 0; i < all.count; i++)
			puts(all.names[i]);
	else if (json)
		print_json(&data, listing, &all);
	else
		print_table(&data, listing, &all);
	return 0;
}

int data_for_each(const struct cli_call *call,
		  int (*action)(const struct data *data, const struct cli_call *call,
				const char *name, struct bh_err *err),
		  struct bh_err *err)
{
	bh_auto(data_close) struct data data = { 0 };
	int status = 0;

	if (data_open(call->globals, &data, err) < 0)
		return bh_err_result(err);
	for (char **name = call->operands; *name; name++) {
		if (action(&data, call, *name, err) >= 0)
			continue;
		fprintf(stderr, "bulkhead: %s\n", err->text);
		status = 1;
	}
	return status;
}

struct short_text data_format_size(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	double value = (double)bytes;
	struct short_text out;
	size_t unit = 0;

	for (; value >= 1024 && unit + 1 < bh_countof(units); unit++)
		value /= 1024;
	snprintf(out.text, sizeof(out.text), "%.*g%s", value < 1000 ? 3 : 4, value, units[unit]);
	return out;
}

struct short_text data_format_age(int64_t created_ns)
{
	static const struct {
		char letter;
		int64_t seconds;
	} units[] = { { 'd', 86400 }, { 'h', 3600 }, { 'm', 60 }, { 's', 1 } };
	int64_t age_s = (bh_clock_ns(CLOCK_REALTIME) - created_ns) / BH_NS_PER_S;
	struct short_text out;
	size_t unit = 0;

	while (unit + 1 < bh_countof(units) && age_s < 2 * units[unit].seconds)
		unit++;
	snprintf(out.text, sizeof(out.text), "%" PRId64 "%c",
		 bh_max(age_s, 0) / units[unit].seconds, units[unit].letter);
	return out;
}
