/* Requests about files. As in E2B, root does the work, and what it makes belongs to the user. */
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "agent/envd/request.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"

static char *path_of(const struct request *request)
{
	return account_resolve(&request->account, request->asked->path ?: "");
}

static int fail_at(const char *verb, const char *path, struct bh_err *err)
{
	if (errno == ENOENT)
		return bh_refuse(err, ENOENT, "path '%s' does not exist", path);
	return bh_fail(err, errno, "%s '%s'", verb, path);
}

static int reply_with_entry(const struct request *request, const char *path, struct bh_err *err)
{
	bh_auto(owners_free) struct owners owners = { 0 };
	bh_auto(bh_message_freep) Envd__Entry *entry = entry_describe(path, &owners);
	Envd__Reply reply = ENVD__REPLY__INIT;

	reply.entry = entry;
	if (!entry && errno == ENOTDIR)
		errno = ENOENT;
	return entry ? request_reply(request, &reply, err) : fail_at("stat", path, err);
}

int files_stat(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(request);

	return reply_with_entry(request, path, err);
}

static int is_listed(const struct dirent *found)
{
	return !bh_streq(found->d_name, ".") && !bh_streq(found->d_name, "..");
}

struct names {
	struct dirent **items;
	int count;
};

static void names_free(struct names *names)
{
	for (int i = 0; i < names->count; i++)
		free(names->items[i]);
	free(names->items);
}

/* What goes away during the walk is left out. */
static int list_folder(const struct request *request, const char *path, uint32_t depth,
		       struct owners *owners, struct bh_err *err)
{
	bh_auto(names_free) struct names names = { 0 };
	Envd__Reply reply = ENVD__REPLY__INIT;

	names.count = scandir(path, &names.items, is_listed, alphasort);
	if (names.count < 0 && errno != ENOENT)
		return fail_at("list", path, err);
	for (int i = 0; i < names.count; i++) {
		bh_auto(bh_freep) char *child = entry_join(path, names.items[i]->d_name);
		bh_auto(bh_message_freep) Envd__Entry *entry = entry_describe(child, owners);

		if (!entry && errno == ENOENT)
			continue;
		if (!entry)
			return fail_at("stat", child, err);
		reply.entry = entry;
		if (request_reply(request, &reply, err) < 0 ||
		    (depth > 1 && S_ISDIR(entry->mode) &&
		     list_folder(request, child, depth - 1, owners, err) < 0))
			return bh_err_result(err);
	}
	return 0;
}

int files_check_folder(const char *path, struct bh_err *err)
{
	struct stat found;

	if (stat(path, &found) < 0)
		return fail_at("stat", path, err);
	return S_ISDIR(found.st_mode)
		       ? 0
		       : bh_refuse(err, EINVAL, "path '%s' is not a directory", path);
}

int files_list(struct request *request, struct bh_err *err)
{
	bh_auto(owners_free) struct owners owners = { 0 };
	bh_auto(bh_freep) char *path = path_of(request);

	return files_check_folder(path, err)
		       ?: request_reply(request, NULL, err)
		       ?: list_folder(request, path, request->asked->depth, &owners, err)
		       ?: request_finish(request, err);
}

static int make_folders(const struct account *account, const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *partial = bh_format("%s/", path);

	if (files_check_folder(path, err) == 0)
		return 0;
	for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (mkdir(partial, 0755) == 0
			    ? lchown(partial, account->ids->uid, account->ids->gid) < 0
			    : errno != EEXIST)
			return bh_fail(err, errno, "make the directory '%s'", partial);
	}
	return files_check_folder(path, err);
}

static int make_parents(const struct account *account, const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);

	return make_folders(account, dirname(copy), err);
}

int files_make_folder(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(request);

	if (files_check_folder(path, err) == 0)
		return bh_refuse(err, EEXIST, "directory '%s' already exists", path);
	return make_folders(&request->account, path, err) ?: reply_with_entry(request, path, err);
}

int files_move(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *source = path_of(request);
	bh_auto(bh_freep) char *destination =
		account_resolve(&request->account, request->asked->destination ?: "");
	struct stat found;

	if (lstat(source, &found) < 0)
		return fail_at("move", source, err);
	if (make_parents(&request->account, destination, err) < 0)
		return bh_err_result(err);
	if (rename(source, destination) < 0)
		return bh_fail(err, errno, "move '%s' to '%s'", source, destination);
	return reply_with_entry(request, destination, err);
}

int files_remove(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(request);

	if (!*(request->asked->path ?: ""))
		return bh_refuse(err, EINVAL, "name the path to remove");
	return bh_remove_tree(AT_FDCWD, path, err) ?: request_reply(request, NULL, err);
}

/* A pipe or a device could hold its request for ever. */
static int open_regular(const char *path, int flags, struct stat *found, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0644);

	if (fd < 0 ? errno == EISDIR : fstat(fd, found) == 0 && S_ISDIR(found->st_mode))
		return bh_refuse(err, EINVAL, "path '%s' is a directory", path);
	if (fd < 0)
		return fail_at("open", path, err);
	if (!S_ISREG(found->st_mode))
		return bh_refuse(err, EINVAL, "path '%s' is not a regular file", path);
	return bh_take_fd(&fd);
}

/* /proc and /sys give sizes that their files do not have, and take up no blocks. */
static bool has_true_size(int fd, const struct stat *found)
{
	char last[2];

	return found->st_blocks > 0 ||
	       pread(fd, last, sizeof(last), bh_max(found->st_size - 1, 0)) == (found->st_size > 0);
}

/* Goes to the part that is asked for, and describes it. */
static int seek_part(int fd, const struct stat *found, const Envd__Request *asked,
		     Envd__Reply *opening)
{
	uint64_t whole = found->st_size, length = asked->has_length ? asked->length : UINT64_MAX;
	uint64_t offset = asked->from_end ? whole - bh_min(length, whole) : asked->offset;

	if (has_true_size(fd, found)) {
		offset = bh_min(offset, whole);
		opening->has_size = opening->has_whole_size = opening->has_modified_ns = true;
		opening->size = bh_min(length, whole - offset);
		opening->whole_size = whole;
		opening->modified_ns = entry_modified_ns(found);
	}
	return offset > 0 && lseek(fd, (off_t)offset, SEEK_SET) < 0 ? -errno : 0;
}

static int send_data(const struct request *request, int fd, uint64_t left, struct bh_err *err)
{
	bh_auto(bh_freep) uint8_t *data = bh_alloc(ENVD_DATA_MAX, 1);
	Envd__Reply reply = ENVD__REPLY__INIT;
	ssize_t size;

	reply.has_data = true;
	for (; (size = bh_read_full(fd, data, bh_min(left, ENVD_DATA_MAX))) > 0; left -= size) {
		reply.data = (ProtobufCBinaryData){ size, data };
		if (request_reply(request, &reply, err) < 0)
			return bh_err_result(err);
	}
	return size < 0 ? bh_fail(err, (int)-size, "read the file") : 0;
}

int files_read(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(request);
	Envd__Reply opening = ENVD__REPLY__INIT;
	struct stat found = { 0 };
	bh_auto(bh_closep) int fd = open_regular(path, O_RDONLY, &found, err);

	if (fd < 0)
		return fd;
	if (seek_part(fd, &found, request->asked, &opening) < 0)
		return fail_at("seek in", path, err);
	return request_reply(request, &opening, err)
		       ?: send_data(request, fd, opening.has_size ? opening.size : UINT64_MAX, err)
		       ?: request_finish(request, err);
}

static int write_chunk(void *fd, const Envd__Chunk *chunk, struct bh_err *err)
{
	int result = bh_write_all(*(int *)fd, chunk->data.data, chunk->data.len);

	return result < 0 ? bh_fail(err, -result, "write the file") : 0;
}

int files_write(struct request *request, struct bh_err *err)
{
	const Envd__Request *asked = request->asked;
	const Oci__User *ids = request->account.ids;
	bh_auto(bh_freep) char *path = path_of(request);
	bh_auto(bh_closep) int fd = -1;
	struct stat found = { 0 };

	if (make_parents(&request->account, path, err) < 0)
		return bh_err_result(err);
	fd = open_regular(path, O_WRONLY | O_CREAT | O_TRUNC, &found, err);
	if (fd < 0)
		return fd;
	if ((found.st_uid != ids->uid || found.st_gid != ids->gid) &&
	    fchown(fd, ids->uid, ids->gid) < 0)
		return bh_fail(err, errno, "give '%s' to %s", path, request->account.name);
	if (entry_set_metadata(fd, asked->metadata, asked->n_metadata, err) < 0 ||
	    request_reply(request, NULL, err) < 0 ||
	    request_receive(request, write_chunk, &fd, err) < 0)
		return bh_err_result(err);
	bh_closep(&fd); /* a program cannot be run while it is open to write */
	return reply_with_entry(request, path, err);
}
