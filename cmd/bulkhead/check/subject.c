#include "check/subject.h"

#include <poll.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "json/json.h"
#include "oci/documents.h"
#include "oci/spec.h"

static void set_network(Oci__Spec *spec, const struct subject_config *config)
{
	Oci__Linux *linux_ = spec->linux_;

	for (size_t i = 0; i < linux_->n_namespaces; i++) {
		Oci__Namespace *entry = linux_->namespaces[i];

		if (!bh_streq(entry->type, "network"))
			continue;
		entry->path = bh_strdup(config->network_path);
		if (config->shares_network) {
			linux_->namespaces[i] = linux_->namespaces[--linux_->n_namespaces];
			bh_message_free(entry);
		}
	}
}

/* Writes the bundle of `bulkhead spec`, with our program and a root that it can write. */
static int write_bundle(const char *dir, const struct subject_config *config, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/config.json", dir);
	bh_auto(bh_freep) char *example = oci_example_json(false);
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_freep) char *json = NULL;

	if (bh_make_dirs(dir, 0700, err) < 0 ||
	    json_decode(example, strlen(example), &oci__spec__descriptor, 0, &spec, err) < 0)
		return bh_err_result(err);
	free(spec->root->path);
	spec->root->path = bh_absolute_path(TRIAL_ROOTFS);
	spec->root->readonly = false;
	free(spec->process->args[0]);
	spec->process->args[0] = bh_strdup("/" TRIAL_PROGRAM);
	spec->process->terminal = false;
	bh_strings_add(&spec->process->env, &spec->process->n_env, "LD_LIBRARY_PATH=/lib");
	set_network(spec, config);
	if (config->memory_mib) {
		Oci__Memory *memory = bh_message_new(&oci__memory__descriptor);

		memory->has_limit = true;
		memory->limit = (int64_t)(config->memory_mib * BH_MIB);
		spec->linux_->resources->memory = memory;
	}
	json = json_encode(spec, JSON_CAMEL);
	return bh_replace_file(AT_FDCWD, path, json, strlen(json), 0600, err);
}

int subject_start(struct subject *subject, const struct trial *trial,
		  const struct subject_config *config, struct bh_err *err)
{
	static const struct subject_config plain;
	static unsigned count;
	char *id = subject->id;

	subject->trial = trial;
	snprintf(id, sizeof(subject->id), "check-%u", ++count);
	if (write_bundle(id, config ?: &plain, err) < 0)
		return bh_err_result(err);
	return trial_start(trial, TRIAL_WORDS("run", "--bundle", id, id), &subject->command, err);
}

void subject_tell(struct subject *subject, const char *request)
{
	dprintf(subject->command.input_fd, "%s\n", request);
}

static int read_line(struct subject *subject, char *out, size_t size, struct bh_err *err)
{
	struct trial_command *command = &subject->command;

	for (size_t i = 0; i < size; i++) {
		if (trial_wait(subject->trial, command->output_fd, POLLIN, err) < 0)
			return bh_err_result(err);
		if (bh_read_some(command->output_fd, &out[i], 1) != 1)
			return trial_finish(subject->trial, command, err)
				       ?: bh_refuse(err, EPIPE, "it ended without an answer");
		if (out[i] == '\n') {
			out[i] = '\0';
			bh_defang(out);
			return 0;
		}
	}
	return bh_refuse(err, EPROTO, "its answer is too long");
}

int subject_listen(struct subject *subject, struct bh_err *err)
{
	char line[sizeof(subject->answer)];
	const char *answer;

	if (read_line(subject, line, sizeof(line), err) < 0)
		return bh_err_result(err);
	answer = bh_skip_prefix(line, "ok ");
	if (!answer)
		return bh_refuse(err, EIO, "%s", bh_skip_prefix(line, "failed ") ?: line);
	memcpy(subject->answer, answer, strlen(answer) + 1);
	return 0;
}

int subject_ask(struct subject *subject, const char *request, struct bh_err *err)
{
	subject_tell(subject, request);
	return subject_listen(subject, err);
}

int subject_move(struct subject *subject, struct bh_err *err)
{
	bh_auto(bh_freep) char *image = bh_format("--image-path=%s/checkpoint", subject->id);
	const struct trial *trial = subject->trial;
	const char *id = subject->id;

	if (trial_do(trial, TRIAL_WORDS("checkpoint", image, id), err) < 0 ||
	    trial_wait(trial, subject->command.pidfd, POLLIN, err) < 0)
		return bh_wrap(err, "checkpoint");
	trial_command_close(&subject->command);
	return trial_start(trial, TRIAL_WORDS("restore", image, "--bundle", id, id),
			   &subject->command, err);
}

int subject_finish(struct subject *subject, struct bh_err *err)
{
	return trial_finish(subject->trial, &subject->command, err);
}

void subject_close(struct subject *subject)
{
	trial_command_close(&subject->command);
}
