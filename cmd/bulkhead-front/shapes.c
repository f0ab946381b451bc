#include "shapes.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>

#include "answer.h"
#include "base/alloc.h"
#include "text.h"

static void put_names(struct json_writer *json, const Envd__Entry *entry)
{
	const char *slash = strrchr(entry->path, '/');

	json_put_string(json, "name", slash && slash[1] ? slash + 1 : entry->path);
	json_put_string(json, "path", entry->path);
	if (entry->n_metadata > 0)
		json_put_pairs(json, "metadata", entry->metadata, entry->n_metadata);
}

/* As Go prints a mode. */
static void put_permissions(struct json_writer *json, uint32_t mode)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	bh_buf_printf(&text, "%s%s%s%s%s",
		      S_ISDIR(mode)		       ? "d"
		      : S_ISLNK(mode)		       ? "L"
		      : S_ISBLK(mode) || S_ISCHR(mode) ? "D"
		      : S_ISFIFO(mode)		       ? "p"
		      : S_ISSOCK(mode)		       ? "S"
						       : "",
		      mode & S_ISUID ? "u" : "", mode & S_ISGID ? "g" : "",
		      S_ISCHR(mode) ? "c" : "", mode & S_ISVTX ? "t" : "");
	if (text.size == 0)
		bh_buf_printf(&text, "-");
	for (unsigned i = 0; i < 9; i++)
		bh_buf_printf(&text, "%c", mode & (S_IRUSR >> i) ? "rwx"[i % 3] : '-');
	json_put_string(json, "permissions", bh_buf_text(&text));
}

/* A symlink has its target's type and mode. One that leads nowhere is still shown, as a file. */
void shape_entry(struct json_writer *json, const char *key, const Envd__Entry *entry)
{
	bh_auto(bh_freep) char *size =
		bh_format("%" PRIu64, bh_min(entry->size, (uint64_t)INT64_MAX));
	uint32_t mode = entry->has_target_mode ? entry->target_mode : entry->mode;

	json_open_object(json, key);
	put_names(json, entry);
	json_put_string(json, "type", S_ISDIR(mode) ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE");
	json_put_string(json, "size", size);
	json_put_uint(json, "mode", mode & ACCESSPERMS);
	put_permissions(json, entry->mode);
	json_put_string(json, "owner", entry->owner);
	json_put_string(json, "group", entry->group);
	json_put_time(json, "modifiedTime", entry->modified_ns);
	if (entry->target) {
		json_put_string(json, "symlinkTarget", entry->target);
		json_put_bool(json, "isSymlink", true);
	}
	json_close_object(json);
}

void shape_upload(struct json_writer *json, const char *key, const Envd__Entry *entry)
{
	json_open_object(json, key);
	put_names(json, entry);
	json_put_string(json, "type", "file");
	json_close_object(json);
}

void shape_event(struct json_writer *json, const char *key, const Envd__Event *event)
{
	const ProtobufCEnumValue *kind = protobuf_c_enum_descriptor_get_value(
		&envd__event__kind__descriptor, (int)event->kind);
	bh_auto(bh_freep) char *type =
		bh_format("EVENT_TYPE_%s", kind ? kind->name : "UNSPECIFIED");

	json_open_object(json, key);
	json_put_string(json, "name", event->name);
	json_put_string(json, "type", type);
	if (event->entry)
		shape_entry(json, "entry", event->entry);
	json_close_object(json);
}

/* In the words of Go's os.ProcessState. */
static char *describe_exit(const Envd__Exit *exit)
{
	const char *signal = sigdescr_np((int)bh_min(exit->signal, NSIG)) ?: "unknown";
	bh_auto(bh_freep) char *lower = text_to_lower(signal, strlen(signal));

	return exit->has_signal ? bh_format("signal: %s", lower)
				: bh_format("exit status %u", exit->status & UINT8_MAX);
}

void shape_exit(struct json_writer *json, const char *key, const Envd__Exit *exit)
{
	int code = exit->has_signal ? -1 : (int)(exit->status & UINT8_MAX);
	bh_auto(bh_freep) char *status = describe_exit(exit);

	json_open_object(json, key);
	json_put_int(json, "exitCode", code);
	json_put_bool(json, "exited", !exit->has_signal);
	json_put_string(json, "status", status);
	if (code != 0)
		json_put_string(json, "error", status);
	json_close_object(json);
}

void shape_process(struct json_writer *json, const char *key, const Envd__Reply *reply)
{
	const Envd__Command *command = reply->command;

	json_open_object(json, key);
	json_put_uint(json, "pid", reply->pid);
	if (reply->tag)
		json_put_string(json, "tag", reply->tag);
	json_open_object(json, "config");
	json_put_string(json, "cmd", command->cmd ?: "");
	json_put_strings(json, "args", command->args, command->n_args);
	json_put_pairs(json, "envs", command->envs, command->n_envs);
	if (command->cwd)
		json_put_string(json, "cwd", command->cwd);
	json_close_object(json);
	json_close_object(json);
}
