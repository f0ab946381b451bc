#include "git/objects.h"

#include <uthash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "confined/confined.h"
#include "git/jailed.h"

#define LIST_TIMEOUT_MS 20000
#define LIST_SIZE_MAX (64 * BH_MIB)
#define INDEX_TIMEOUT_MS 120000
#define INDEX_SIZE_MAX (512 * BH_MIB)
#define ARGUMENTS_MAX 16
#define LINE_SIZE_MAX (8 * BH_KIB)
#define OBJECT_SIZE_MAX (16 * BH_MIB)
#define CACHE_SIZE_MAX (256 * BH_MIB)
#define TAGS_MAX 4

struct object {
	struct git_id id;
	char type[8];
	struct bh_buf content;
	UT_hash_handle hh;
};

struct git_objects {
	struct confined *git; /* NULL once it has failed */
	struct bh_buf answers;
	struct object *checked;
	size_t checked_size;
};

/* What a job points to. */
struct invocation {
	const char *argv[ARGUMENTS_MAX];
	struct confined_job job;
};

static void prepare(const struct git_folders *folders, const char *const *arguments,
		    int64_t timeout_ms, struct invocation *out)
{
	/* git gives up on a setting that starts with "~" unless it has a home. */
	static char *const environment[] = { "HOME=/nonexistent", "GIT_NO_REPLACE_OBJECTS=1",
					     "GIT_NO_LAZY_FETCH=1", "GIT_WORK_TREE=/", NULL };

	*out = (struct invocation){
		{ "git", "--git-dir", folders->git_dir, "-c", "core.fsmonitor=" },
		{ out->argv,
		  environment,
		  { folders->common_dir },
		  .deadline_ms = bh_deadline_ms(timeout_ms) },
	};
	for (size_t i = 5; *arguments && i + 1 < ARGUMENTS_MAX; i++)
		out->argv[i] = *arguments++;
	if (!bh_streq(folders->git_dir, folders->common_dir))
		out->job.folders[1] = folders->git_dir;
}

int git_list_ids(const struct git_folders *folders, const char *const *arguments,
		 struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct invocation invocation;
	struct git_id id;
	int status;

	prepare(folders, arguments, LIST_TIMEOUT_MS, &invocation);
	status = confined_run(&invocation.job, LIST_SIZE_MAX, &text, err);
	if (status < 0)
		return status;
	if (status > 0)
		return bh_refuse(err, EBADMSG, "git %s ended with status %d", arguments[0], status);
	for (const char *rest = bh_buf_text(&text); (rest = git_parse_id(rest, &id));
	     rest += *rest == '\n')
		bh_buf_append(out, &id, sizeof(id));
	return 0;
}

int git_list_index(const struct git_folders *folders, struct bh_buf *out, struct bh_err *err)
{
	static const char *const command[] = { "-c", "index.threads=1", "ls-files", "-z", NULL };
	struct invocation invocation;
	int status;

	prepare(folders, command, INDEX_TIMEOUT_MS, &invocation);
	status = confined_run(&invocation.job, INDEX_SIZE_MAX, out, err);
	return status > 0 ? bh_refuse(err, EBADMSG, "git cannot read the index") : status;
}

int git_objects_open(const struct git_folders *folders, int64_t timeout_ms,
		     struct git_objects **out, struct bh_err *err)
{
	bh_auto(git_objects_closep) struct git_objects *objects = bh_new(struct git_objects);
	struct invocation invocation;

	prepare(folders, (const char *[]){ "cat-file", "--batch", NULL }, timeout_ms, &invocation);
	if (confined_start(&invocation.job, &objects->git, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&objects);
	return 0;
}

static void forget_all(struct git_objects *objects)
{
	struct object *object = objects->checked, *next;

	HASH_CLEAR(hh, objects->checked);
	for (; object; object = next) {
		next = object->hh.next;
		bh_buf_free(&object->content);
		free(object);
	}
	objects->checked_size = 0;
}

void git_objects_close(struct git_objects *objects)
{
	if (!objects)
		return;
	confined_free(objects->git);
	forget_all(objects);
	bh_buf_free(&objects->answers);
	free(objects);
}

static bool give_up(struct git_objects *objects)
{
	confined_free(bh_take(&objects->git));
	return false;
}

/* Reads "ID TYPE SIZE". Any other line says that there is no such object. */
static bool parse_header(const char *line, struct object *out, size_t *size)
{
	const char *rest = git_parse_id(line, &out->id);
	size_t type_size = rest && *rest == ' ' ? strcspn(++rest, " \n") : 0;

	if (type_size == 0 || type_size >= sizeof(out->type) || rest[type_size] != ' ')
		return false;
	memcpy(out->type, rest, type_size);
	*size = strtoull(rest + type_size, NULL, 10);
	return true;
}

/* Asks git for an object, and checks nothing. */
static bool ask(struct git_objects *objects, const char *name, struct object *out)
{
	bh_auto(bh_freep) char *question = bh_format("%s\n", name);
	struct bh_buf *answers = &objects->answers;
	size_t header_size, size = 0;
	bool exists;

	if (!objects->git || strchr(name, '\n'))
		return false;
	if (confined_write(objects->git, question) < 0)
		return give_up(objects);
	while (!strchr(bh_buf_text(answers), '\n'))
		if (answers->size > LINE_SIZE_MAX || confined_read(objects->git, answers) <= 0)
			return give_up(objects);
	header_size = strcspn(bh_buf_text(answers), "\n") + 1;
	exists = parse_header(bh_buf_text(answers), out, &size);
	if (size > OBJECT_SIZE_MAX)
		return give_up(objects);
	while (answers->size < header_size + size + exists)
		if (confined_read(objects->git, answers) <= 0)
			return give_up(objects);
	bh_buf_append(&out->content, answers->data + header_size, size);
	bh_buf_consume(answers, header_size + size + exists);
	return exists;
}

bool git_resolve(struct git_objects *objects, const char *name, struct git_id *out)
{
	struct object object = { 0 };
	bool exists = ask(objects, name, &object);

	bh_buf_free(&object.content);
	*out = object.id;
	return exists;
}

static bool has_id(const struct object *object, const struct git_id *id)
{
	struct git_id actual =
		git_hash(id, object->type, object->content.data, object->content.size);

	return bh_streq(actual.text, id->text);
}

/* Returns the genuine object with an id, or NULL. It lasts until the next read. */
static const struct object *read_object(struct git_objects *objects, const struct git_id *id)
{
	struct object *object;

	HASH_FIND_STR(objects->checked, id->text, object);
	if (object)
		return object;
	if (objects->checked_size > CACHE_SIZE_MAX)
		forget_all(objects);
	object = bh_new(struct object);
	if (!ask(objects, id->text, object) || !has_id(object, id)) {
		bh_buf_free(&object->content);
		free(object);
		return NULL;
	}
	object->id = *id;
	objects->checked_size += object->content.capacity;
	HASH_ADD_STR(objects->checked, id.text, object);
	return object;
}

bool git_read_commit(struct git_objects *objects, const struct git_id *id, struct git_commit *out)
{
	const struct object *object = read_object(objects, id);
	struct git_id target;

	for (int i = 0; object && bh_streq(object->type, "tag") && i < TAGS_MAX; i++) {
		if (!git_parse_id(bh_skip_prefix(bh_buf_text(&object->content), "object "),
				  &target))
			return false;
		object = read_object(objects, &target);
	}
	return object && bh_streq(object->type, "commit") &&
	       git_jailed_parse_commit(&object->content, out);
}

bool git_find_entry(struct git_objects *objects, const struct git_id *tree, const char *path,
		    struct git_entry *out)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);

	*out = (struct git_entry){ S_IFDIR, *tree };
	for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
		const struct object *object;

		if (!S_ISDIR(out->mode)) {
			*out = (struct git_entry){ 0 };
			break;
		}
		object = read_object(objects, &out->id);
		if (!object || !bh_streq(object->type, "tree") ||
		    !git_jailed_search_tree(&object->content, strlen(tree->text) / 2, name, out))
			return false;
	}
	return true;
}
