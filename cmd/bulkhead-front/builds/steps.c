/* The five kinds of step. steps.sh does their work in the guest. */
#include "base/alloc.h"
#include "base/clock.h"
#include "builds/build.h"
#include "oci/edit.h"

#define STAGE "/.bulkhead-copy" /* on the disk, so that its files can be moved into place */
#define VARIABLES_SIZE_MAX (256 * BH_KIB)

/* An optional argument may be missing or empty. */
static char *argument(const Serve__Step *step, size_t index)
{
	return index < step->n_args ? step->args[index] : "";
}

char *step_quote(const char *value)
{
	struct bh_buf quoted = { 0 };

	bh_buf_printf(&quoted, "\"");
	for (const char *c = value; *c; c++)
		bh_buf_printf(&quoted, "%s%c",
			      strchr("\"\\`", *c) || bh_skip_prefix(c, "$(") ? "\\" : "", *c);
	bh_buf_printf(&quoted, "\"");
	return (char *)quoted.data;
}

static int expand(struct build *build, const char *value, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *quoted = step_quote(value);

	if (strchr(value, '$'))
		return job_run_script(build, (char *[]){ "expand", quoted, NULL }, out, err);
	*out = bh_strdup(value);
	return 0;
}

static int run_command(struct build *build, const Serve__Step *step, struct bh_err *err)
{
	bh_auto(job_free) struct job job = JOB_NONE;
	Store__Defaults context = *build->context;

	context.user = *argument(step, 1) ? argument(step, 1) : context.user;
	if (job_start(build, &job, step->args[0], &context, err) < 0 ||
	    job_follow(build, &job, NULL, BH_FOREVER, err) < 0 || job_check(&job, err) < 0)
		return bh_wrap(err, "failed to run command '%.1000s'", step->args[0]);
	return 0;
}

static int copy_files(struct build *build, const Serve__Step *step, struct bh_err *err)
{
	const Store__Defaults *context = build->context;
	bh_auto(bh_freep) char *to = NULL, *owner = NULL;

	if (expand(build, step->args[1], &to, err) < 0 ||
	    expand(build, *argument(step, 2) ? argument(step, 2) : context->user, &owner, err) <
		    0 ||
	    job_send_upload(build, step->files_hash, STAGE "/archive", err) < 0 ||
	    job_run_script(build,
			   (char *[]){ "copy", context->user, context->working_dir ?: "", STAGE,
				       step->args[0], to, owner, argument(step, 3), NULL },
			   NULL, err) < 0)
		return bh_wrap(err, "failed to copy '%.1000s'", step->args[0]);
	return 0;
}

/* As in a Dockerfile, each value sees the variables as they were before the step. */
static int set_variables(struct build *build, const Serve__Step *step, struct bh_err *err)
{
	bh_auto(bh_message_freep) Store__Defaults *next = bh_message_copy(build->context);
	Store__Defaults before = *build->context;

	for (size_t i = 0; i < step->n_args; i += 2) {
		bh_auto(bh_freep) char *value = NULL, *entry = NULL;

		if (expand(build, step->args[i + 1], &value, err) < 0)
			return bh_wrap(err, "failed to set %.200s", step->args[i]);
		entry = bh_format("%s=%s", step->args[i], value);
		oci_put_variable(&next->env, &next->n_env, entry);
		if (store__defaults__get_packed_size(next) > VARIABLES_SIZE_MAX)
			return bh_refuse(err, EINVAL, "a build's variables may hold at most %d KiB",
					 (int)(VARIABLES_SIZE_MAX / BH_KIB));
	}
	*build->context = *next;
	*next = before;
	return 0;
}

static int set_folder(struct build *build, const Serve__Step *step, struct bh_err *err)
{
	Store__Defaults *context = build->context;
	bh_auto(bh_freep) char *given = NULL;
	char *path = NULL;

	if (expand(build, step->args[0], &given, err) < 0 ||
	    job_run_script(
		    build,
		    (char *[]){ "workdir", context->user, context->working_dir ?: "", given, NULL },
		    &path, err) < 0)
		return bh_wrap(err, "failed to make the folder '%.1000s'", step->args[0]);
	free(context->working_dir);
	context->working_dir = path;
	return 0;
}

static int set_user(struct build *build, const Serve__Step *step, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = NULL;

	if (expand(build, step->args[0], &name, err) < 0 ||
	    job_run_script(build, (char *[]){ "user", name, argument(step, 1), NULL }, NULL, err) <
		    0)
		return bh_wrap(err, "failed to add the user '%.1000s'", step->args[0]);
	free(build->context->user);
	build->context->user = bh_take(&name);
	return 0;
}

static const struct kind {
	const char *type;
	int (*run)(struct build *build, const Serve__Step *step, struct bh_err *err);
	size_t least, most; /* arguments */
	const char *usage;
} kinds[] = {
	{ "RUN", run_command, 1, 2, "a command, and may have a user" },
	{ "COPY", copy_files, 2, 4,
	  "a source, a destination and filesHash, and may have an owner and an octal mode" },
	{ "ENV", set_variables, 2, 4096, "names with no \"=\", each with a value" },
	{ "WORKDIR", set_folder, 1, 1, "a path" },
	{ "USER", set_user, 1, 2, "a name" },
};

static const struct kind *kind_of(const Serve__Step *step)
{
	for (size_t i = 0; i < bh_countof(kinds); i++)
		if (strcasecmp(kinds[i].type, step->type ?: "") == 0)
			return &kinds[i];
	return NULL;
}

static bool fits(const Serve__Step *step, const struct kind *kind)
{
	const char *mode = argument(step, 3);

	if (step->n_args < kind->least || step->n_args > kind->most)
		return false;
	if (kind->run == copy_files)
		return step->files_hash && !mode[strspn(mode, "01234567")];
	for (size_t i = 0; kind->run == set_variables && i < step->n_args; i += 2)
		if (i + 1 == step->n_args || !*step->args[i] || strchr(step->args[i], '='))
			return false;
	return kind->run == run_command || *step->args[0];
}

int step_check(const Serve__Step *step, struct bh_err *err)
{
	const struct kind *kind = kind_of(step);

	if (!kind)
		return bh_refuse(
			err, EINVAL,
			"bulkhead does not support the step \"%.64s\": use RUN, COPY, ENV, WORKDIR or USER",
			step->type ?: "");
	return fits(step, kind) ? 0
				: bh_refuse(err, EINVAL, "%s needs %s", kind->type, kind->usage);
}

/* The values of variables stay out of the log. */
int step_run(struct build *build, const Serve__Step *step, struct bh_err *err)
{
	const struct kind *kind = kind_of(step);
	bh_auto(bh_buf_free) struct bh_buf words = { 0 };

	for (size_t i = 0; i < step->n_args; i += kind->run == set_variables ? 2 : 1)
		bh_buf_printf(&words, "%s%s", *step->args[i] ? " " : "", step->args[i]);
	build_log_say(&build->log, "info", "[%s/%zu] %s%s", build->step,
		      build->call->build->recipe->n_steps, kind->type, bh_buf_text(&words));
	return kind->run(build, step, err);
}
