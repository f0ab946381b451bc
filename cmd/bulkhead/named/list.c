/* bulkhead sandbox list. */
#include "named/sandbox.h"

static const Store__Sandbox *sandbox_of(const struct store_entry *entry)
{
	static const Store__Sandbox none = STORE__SANDBOX__INIT;

	return entry->record->sandbox ?: &none;
}

static uint64_t memory_limit_bytes(const struct store_entry *entry)
{
	const Policy__File *policy = sandbox_of(entry)->policy;

	return policy && policy->limits ? policy->limits->memory_mib * BH_MIB : 0;
}

static void add_row(const struct data *data, const struct store_entry *entry,
		    struct cli_table *table)
{
	const Store__Sandbox *sandbox = sandbox_of(entry);
	bh_auto(bh_buf_free) struct bh_buf labels = { 0 }, memory = { 0 };
	uint64_t used_bytes = 0, limit_bytes = memory_limit_bytes(entry);

	bh_buf_printf(&memory, "%s",
		      named_measure_memory(entry, &used_bytes) ? data_format_size(used_bytes).text
							       : "-");
	if (limit_bytes)
		bh_buf_printf(&memory, "/%s", data_format_size(limit_bytes).text);
	for (size_t i = 0; i < sandbox->n_labels; i++)
		bh_buf_printf(&labels, "%s%s=%s", i ? "," : "", sandbox->labels[i]->key,
			      sandbox->labels[i]->value);
	cli_table_row(table, "%s\t%s\t%s\t%s\t%s\t%s/%s\t%s", entry->name,
		      named_state_name(named_state(entry)), entry->record->source ?: "",
		      data_format_age(entry->record->created_ns).text, bh_buf_text(&memory),
		      data_format_size(store_usage(entry).own_bytes).text,
		      data_format_size(entry->record->disk->size_bytes).text, bh_buf_text(&labels));
}

static void put_strings(struct json_writer *json, const char *key, char *const *strings,
			size_t count)
{
	json_open_array(json, key);
	for (size_t i = 0; i < count; i++)
		json_put_string(json, NULL, strings[i]);
	json_close_array(json);
}

static void add_fields(const struct data *data, const struct store_entry *entry,
		       struct json_writer *json)
{
	const Store__Sandbox *sandbox = sandbox_of(entry);
	uint64_t used_bytes = 0;

	json_put_string(json, "state", named_state_name(named_state(entry)));
	json_put_string(json, "image", entry->record->source);
	if (named_measure_memory(entry, &used_bytes))
		json_put_uint(json, "memory_bytes", used_bytes);
	if (memory_limit_bytes(entry))
		json_put_uint(json, "memory_limit_bytes", memory_limit_bytes(entry));
	json_put_uint(json, "disk_bytes", store_usage(entry).own_bytes);
	json_put_uint(json, "disk_limit_bytes", entry->record->disk->size_bytes);
	json_open_object(json, "labels");
	for (size_t i = 0; i < sandbox->n_labels; i++)
		json_put_string(json, sandbox->labels[i]->key, sandbox->labels[i]->value);
	json_close_object(json);
	put_strings(json, "publish", sandbox->publish, sandbox->n_publish);
	if (sandbox->policy)
		put_strings(json, "allow", sandbox->policy->allow, sandbox->policy->n_allow);
}

static int list_run(const struct cli_call *call, struct bh_err *err)
{
	static const struct listing sandboxes = { STORE_SANDBOX,
						  "NAME\tSTATE\tIMAGE\tAGE\tMEMORY\tDISK\tLABELS",
						  add_row, add_fields };

	return data_list(call, &sandboxes, err);
}

const struct cli_command cmd_sandbox_list = {
	.name = "sandbox list",
	.summary = "list the named sandboxes",
	.options = list_options,
	.args_size = sizeof(struct list_args),
	.own_wording = true,
	.run = list_run,
};
