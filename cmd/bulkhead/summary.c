#include "summary.h"

struct summary summary_of(const struct state *state)
{
	enum container_status status = state_status(state);
	struct summary summary = {
		.record = state->record,
		.status = container_status_name(status),
		.pid = status == CONTAINER_STOPPED ? 0 : state->record->standin->pid,
	};

	bh_timestamp(state->record->created_ns, summary.created);
	return summary;
}

void summary_write(struct json_writer *writer, const struct summary *summary, const char *owner)
{
	const State__Record *record = summary->record;

	json_open_object(writer, NULL);
	json_put_string(writer, "ociVersion", record->oci_version ?: "");
	json_put_string(writer, "id", record->id);
	json_put_int(writer, "pid", summary->pid);
	json_put_string(writer, "status", summary->status);
	json_put_string(writer, "bundle", record->bundle);
	json_put_string(writer, "rootfs", record->rootfs);
	json_put_string(writer, "created", summary->created);
	if (record->n_annotations > 0) {
		json_open_object(writer, "annotations");
		for (size_t i = 0; i < record->n_annotations; i++)
			json_put_string(writer, record->annotations[i]->key,
					record->annotations[i]->value);
		json_close_object(writer);
	}
	json_put_string(writer, "owner", owner);
	json_put_string(writer, "engine", record->engine);
	json_close_object(writer);
}
