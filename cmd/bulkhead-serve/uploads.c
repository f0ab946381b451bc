#include "uploads.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/thread.h"
#include "builds.h"
#include "capacity.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define WORD_LENGTH_MAX 128
#define HELD_FILE "upload" /* in a build's folder */
#define TICKET_LIFE_S 3600
#define KEPT_S (3 * 3600)
#define PIECE_SIZE BH_MIB
#define FILE_COST (4 * BH_MIB) /* the least that one counts for, which bounds their number */
#define TOTAL_MAX (16 * BH_GIB)

static bool is_word(const char *text)
{
	return text && *text && strlen(text) <= WORD_LENGTH_MAX &&
	       !text[strspn(text, WORD_CHARACTERS)];
}

static int check_hash(const char *hash, struct bh_err *err)
{
	if (is_word(hash))
		return 0;
	return bh_refuse(err, EINVAL, "the files' hash has up to %d letters and digits",
			 WORD_LENGTH_MAX);
}

static char *path_of(const char *owner, const char *file)
{
	return bh_format("%s/" BROKER_FOLDER "/uploads/%s/%s", broker.host.store->path, owner,
			 file);
}

static int fault_at(const char *path, int code, struct bh_err *err)
{
	bh_err_set(err, code, true, "keep an upload in %s", path);
	return broker_fault(err);
}

/* Tickets end with the broker, as the uploads that are under way do. */
static const char *secret(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static char *text;
	bh_guard(&lock);

	return text = text ?: keys_new_token();
}

char *uploads_ticket(const char *owner, const char *hash, int64_t expiry_s)
{
	bh_auto(bh_freep) char *terms = bh_format("%s.%" PRId64 ".%s", owner, expiry_s, hash);
	bh_auto(bh_freep) char *signature = NULL;
	uint8_t mac[SHA256_DIGEST_LENGTH];

	if (!HMAC(EVP_sha256(), secret(), (int)strlen(secret()), (uint8_t *)terms, strlen(terms),
		  mac, NULL))
		abort();
	signature = keys_digest(mac, sizeof(mac));
	return bh_format("%s.%" PRId64 ".%s", owner, expiry_s, signature);
}

static int refuse_ticket(struct bh_err *err)
{
	return bh_refuse(err, EACCES, "the upload's URL is wrong or has expired: ask for another");
}

int uploads_check_ticket(const char *ticket, const char *hash, char **owner, int64_t *expiry_s,
			 struct bh_err *err)
{
	const char *dot = strchrnul(ticket, '.');
	bh_auto(bh_freep) char *expected = NULL;

	*owner = bh_format("%.*s", (int)bh_min(dot - ticket, WORD_LENGTH_MAX), ticket);
	*expiry_s = *dot ? strtoll(dot + 1, NULL, 10) : 0;
	expected = uploads_ticket(*owner, hash, *expiry_s);
	return keys_token_matches(expected, ticket) ? 0 : refuse_ticket(err);
}

uint64_t uploads_sweep(const char *owner)
{
	bh_auto(bh_freep) char *folder = path_of(owner, "");
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);
	uint64_t total = 0;
	struct stat file;

	for (struct dirent *found; dir && (found = bh_next_entry(dir));) {
		if (fstatat(dirfd(dir), found->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (file.st_mtime < time(NULL) - KEPT_S)
			unlinkat(dirfd(dir), found->d_name, 0);
		else
			total += bh_max((uint64_t)file.st_size, FILE_COST);
	}
	return total;
}

static int check_room(const char *owner, uint64_t more, struct bh_err *err)
{
	uint64_t most = bh_min(broker.config->disk_bytes ?: TOTAL_MAX, TOTAL_MAX);

	if (uploads_sweep(owner) + more > most)
		return bh_refuse(
			err, EFBIG,
			"a key's uploads may have %ju MiB in all, and each is kept for %d hours: copy less, or wait",
			(uintmax_t)(most / BH_MIB), KEPT_S / 3600);
	return capacity_check_host_transfer(err);
}

int uploads_link(struct request *request, struct bh_err *err)
{
	const char *hash = request->call->build ? request->call->build->hash : NULL;
	bh_auto(bh_freep) char *path = NULL;
	Serve__Upload *reply;

	if (check_hash(hash, err) < 0 ||
	    builds_check_open(request->owner, request->call->id, err) < 0)
		return bh_err_result(err);
	path = path_of(request->owner, hash);
	request->reply = reply = bh_message_new(&serve__upload__descriptor);
	reply->has_present = reply->present = utimensat(AT_FDCWD, path, NULL, 0) == 0;
	reply->ticket = uploads_ticket(request->owner, hash, time(NULL) + TICKET_LIFE_S);
	return 0;
}

/* It has the hash for its name only once it is whole. */
static int append(const char *owner, const Serve__BuildCall *asked, const char *path,
		  struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = path_of(owner, ""), *whole = path_of(owner, asked->hash);
	bh_auto(bh_closep) int fd = -1;
	int result;

	if (check_room(owner, asked->part ? asked->data.len : FILE_COST, err) < 0)
		return bh_err_result(err);
	if (bh_make_dirs(folder, 0700, err) < 0)
		return broker_fault(err);
	fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | (asked->part ? 0 : O_CREAT), 0600);
	result = fd < 0 ? -errno : bh_write_all(fd, asked->data.data, asked->data.len);
	if (result == 0 && asked->last && (fsync(fd) < 0 || rename(path, whole) < 0))
		result = -errno;
	return result < 0 ? fault_at(path, -result, err) : 0;
}

static int write_part(const char *owner, const Serve__BuildCall *asked, const char *part,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *file = bh_format("%s.part", part);
	bh_auto(bh_freep) char *path = path_of(owner, file);
	int result = asked->given_up ? 0 : append(owner, asked, path, err);

	if (result < 0 || asked->given_up)
		unlink(path);
	return result;
}

/* A replica that is not building the template answers that it has not found it. */
static int admit(const Serve__Call *call, char **owner, struct bh_err *err)
{
	const Serve__BuildCall *asked = call->build;
	int64_t expiry_s = 0;
	int result;

	if (!asked || !is_word(asked->hash) || (asked->part && !is_word(asked->part)))
		return check_hash(NULL, err);
	result = uploads_check_ticket(asked->ticket ?: "", asked->hash, owner, &expiry_s, err);
	if (!keys_has_owner(&broker.keys, *owner))
		return refuse_ticket(err);
	if (asked->part)
		return result;
	if (builds_check_open(*owner, call->id, err) < 0)
		return bh_err_result(err);
	return expiry_s < time(NULL) ? refuse_ticket(err) : result;
}

int uploads_write(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Serve__Call *asked = message;
	bh_auto(bh_freep) char *owner = NULL, *part = NULL;
	Serve__Upload reply = SERVE__UPLOAD__INIT;
	int result = admit(asked, &owner, err);
	const struct request request = { asked, .owner = result < 0 ? NULL : owner };

	if (result == 0) {
		reply.part = part = bh_strdup(asked->build->part) ?: keys_new_id();
		result = write_part(owner, asked->build, part, err);
	}
	if (result < 0 || asked->build->last)
		builds_audit(&request, "upload", asked->id, result < 0 ? err : NULL);
	return result ?: ttrpc_reply(call, &reply);
}

void uploads_release(const char *owner, const Serve__Build *build)
{
	bh_auto(bh_freep) char *held = builds_path(owner, build, HELD_FILE);

	unlink(held);
}

/* A build reads through a link of its own, since another may upload the same hash meanwhile. */
static int hold(const char *owner, const char *hash, const char *held, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(owner, hash);

	unlink(held);
	if (utimensat(AT_FDCWD, path, NULL, 0) == 0 && link(path, held) == 0)
		return 0;
	return errno == ENOENT ? bh_refuse(err, ENOENT, "its files have not been uploaded")
			       : fault_at(path, errno, err);
}

int uploads_read(struct request *request, struct bh_err *err)
{
	const Serve__BuildCall *asked = request->call->build;
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	bh_auto(bh_freep) char *held = NULL;
	bh_auto(bh_closep) int fd = -1;
	Serve__Upload *reply;
	ssize_t size;

	if (builds_find_running(request, &build, err) < 0 || check_hash(asked->hash, err) < 0)
		return bh_err_result(err);
	held = builds_path(request->owner, build, HELD_FILE);
	if (asked->offset == 0 && hold(request->owner, asked->hash, held, err) < 0)
		return bh_err_result(err);
	request->reply = reply = bh_message_new(&serve__upload__descriptor);
	reply->data.data = bh_alloc(PIECE_SIZE, 1);
	fd = open(held, O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? -1 : pread(fd, reply->data.data, PIECE_SIZE, (off_t)asked->offset);
	if (size < 0)
		return fault_at(held, errno, err);
	reply->has_data = true;
	reply->data.len = size;
	return 0;
}
