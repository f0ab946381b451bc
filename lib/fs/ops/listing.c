#include "fs/ops/listing.h"

#include <dirent.h>
#include <utlist.h>

#include "base/alloc.h"
#include "fs/nodes/public.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/lookup.h"
#include "fs/ops/place.h"
#include "fs/request/acl.h"

/* Offsets fit 31 bits, for 32-bit programs. The last entry is sent with this one. */
#define END_OFFSET INT32_MAX
#define LISTINGS_MAX 16
#define LISTINGS_BYTES_MAX (512 * BH_MIB)

struct entry {
	uint32_t offset; /* the offset of the entry that follows it */
	uint32_t record; /* where its struct dirent64 is */
};

/* A snapshot of a directory. It is kept until the guest has read to its end. */
struct fs_listing {
	uint64_t dir_id;
	struct bh_buf records;
	struct entry *entries;
	size_t count;
	int64_t serial;
	struct fs_listing *prev, *next;
};

static void listing_free(struct fs_listing *listing)
{
	if (!listing)
		return;
	bh_buf_free(&listing->records);
	free(listing->entries);
	free(listing);
}
BH_DEFINE_AUTO(struct fs_listing *, listing_free)

static const struct dirent64 *record_at(const struct fs_listing *listing, size_t place)
{
	return (const struct dirent64 *)(listing->records.data + place);
}

static bool is_dots(const char *name)
{
	return bh_streq(name, ".") || bh_streq(name, "..");
}

/*
 * Returns a name's offset: FNV-1a, and then a multiplication that spreads it over the top 30 bits.
 * A checkpoint stores the offsets of open directories, so this function must never change.
 */
static uint32_t offset_of(const char *name)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	if (is_dots(name))
		return (uint32_t)strlen(name);
	for (; *name; name++)
		hash = (hash * UINT64_C(0x100000001b3)) ^ (uint8_t)*name;
	return 3 + (uint32_t)(((hash ^ hash >> 29) * UINT64_C(0x9e3779b97f4a7c15)) >> 34);
}

static int compare_entries(const void *a, const void *b, void *listing)
{
	const struct entry *x = a, *y = b;

	if (x->offset != y->offset)
		return x->offset < y->offset ? -1 : 1;
	return strcmp(record_at(listing, x->record)->d_name, record_at(listing, y->record)->d_name);
}

static void sort(struct fs_listing *listing)
{
	struct bh_buf list = { 0 };

	for (size_t at = 0; at < listing->records.size; at += record_at(listing, at)->d_reclen) {
		struct entry entry = { offset_of(record_at(listing, at)->d_name), (uint32_t)at };

		bh_buf_append(&list, &entry, sizeof(entry));
	}
	listing->entries = (struct entry *)list.data;
	listing->count = list.size / sizeof(struct entry);
	if (!listing->count)
		return;
	qsort_r(listing->entries, listing->count, sizeof(struct entry), compare_entries, listing);
	for (size_t i = 1; i < listing->count; i++) {
		if (listing->entries[i].offset <= listing->entries[i - 1].offset)
			listing->entries[i].offset = listing->entries[i - 1].offset + 1;
	}
}

static int read_listing(struct fs_server *server, const struct fs_place *place,
			struct fs_listing **out)
{
	static atomic_llong last_serial;
	bh_auto(listing_freep) struct fs_listing *listing = bh_new(struct fs_listing);
	bh_auto(fs_folder_close) struct fs_folder folder = { 0 };
	int result;

	listing->dir_id = place->dir->id;
	listing->serial = ++last_serial;
	result = fs_folder_open(&server->holding, place->dir, place->fd, FS_FOLDER_TO_READ, &folder)
			 ?: fs_folder_list(&folder, &listing->records);
	if (result < 0)
		return result;
	sort(listing);
	*out = bh_take(&listing);
	return 0;
}

/* Locked. */
static struct fs_listing *take_listing(struct fs_server *server, uint64_t dir_id)
{
	struct fs_listing *listing;

	DL_SEARCH_SCALAR(server->session.listings, listing, dir_id, dir_id);
	if (listing)
		DL_DELETE(server->session.listings, listing);
	return listing;
}

/* Takes a listing to keep. Of two for one directory, the later one serves every reader. */
static void keep_listing(struct fs_server *server, struct fs_listing *listing)
{
	fs_guard(&server->core);
	struct fs_listing *other = take_listing(server, listing->dir_id), *next;
	size_t count = 0, bytes = 0;

	if (other && other->serial > listing->serial) {
		listing_free(listing);
		listing = other;
	} else {
		listing_free(other);
	}
	DL_PREPEND(server->session.listings, listing);
	DL_FOREACH_SAFE(server->session.listings, listing, next) {
		bytes += listing->records.size;
		if (++count > LISTINGS_MAX || bytes > LISTINGS_BYTES_MAX) {
			DL_DELETE(server->session.listings, listing);
			listing_free(listing);
		}
	}
}

void fs_listings_clear(struct fs_server *server)
{
	while (server->session.listings)
		listing_free(take_listing(server, server->session.listings->dir_id));
}

static size_t first_after(const struct fs_listing *listing, uint64_t offset)
{
	size_t low = 0, high = listing->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (listing->entries[middle].offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Fills in an entry, with attributes if a lookup succeeds. Returns false if the name is gone. */
static bool describe(struct fs_server *server, struct fs_place *place,
		     const struct dirent64 *record, bool plus, struct fuse_direntplus *out)
{
	int result = -EINVAL;

	if (!plus && !is_dots(record->d_name) &&
	    fs_public_omits(place->dir, place->fd->fd, record->d_name))
		return false;
	place->name = record->d_name;
	if (plus && !is_dots(record->d_name) && out->dirent.namelen <= NAME_MAX)
		result = fs_entry_look_up(server, place, &out->entry_out);
	if (result == 0) {
		out->dirent.ino = out->entry_out.attr.ino;
		out->dirent.type = IFTODT(out->entry_out.attr.mode);
	} else {
		fs_guard(&server->core);
		out->dirent.ino = fs_inode_number(&server->inode_numbers, &place->dir->mount,
						  place->dir->identity.device, record->d_ino);
		out->dirent.type = record->d_type;
	}
	return result != -ENOENT;
}

/* Adds as many entries to the reply as fit. Returns true if it reached the end. */
static bool reply_entries(struct fs_server *server, struct fs_request *request,
			  struct fs_place *place, const struct fs_listing *listing)
{
	const struct fuse_read_in *in = request->args;
	bool plus = request->header.opcode == FUSE_READDIRPLUS;
	size_t head_size = plus ? FUSE_NAME_OFFSET_DIRENTPLUS : FUSE_NAME_OFFSET;

	for (size_t i = first_after(listing, in->offset); i < listing->count; i++) {
		const struct dirent64 *record = record_at(listing, listing->entries[i].record);
		size_t length = strlen(record->d_name);
		struct fuse_direntplus out = {
			.dirent = { .off = i + 1 < listing->count ? listing->entries[i].offset
								  : END_OFFSET,
				    .namelen = (uint32_t)length },
		};

		if (request->reply_size + FUSE_DIRENT_ALIGN(head_size + length) >
		    bh_min(in->size, request->room))
			return false;
		if (!describe(server, place, record, plus, &out))
			continue;
		fs_reply(request, plus ? (void *)&out : &out.dirent, head_size);
		fs_reply(request, record->d_name, length);
		fs_reply(request, &(uint64_t){ 0 }, FUSE_DIRENT_ALIGN(length) - length);
	}
	return true;
}

int fs_op_readdir(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_read_in *in = request->args;
	bh_auto(fs_place_close) struct fs_place place = { .dir = request->node };
	bh_auto(listing_freep) struct fs_listing *listing = NULL;
	int result;

	if (in->offset >= END_OFFSET)
		return 0;
	result = fs_dir_open(&server->nodes, place.dir, &place.fd)
			 ?: fs_acl_check(request, place.dir, place.fd->fd, R_OK);
	if (result < 0)
		return result;
	fs_lock(&server->core);
	listing = take_listing(server, place.dir->id);
	fs_unlock(&server->core);
	if (!listing || in->offset == 0) {
		listing_free(bh_take(&listing));
		result = read_listing(server, &place, &listing);
	}
	if (result == 0 && !reply_entries(server, request, &place, listing))
		keep_listing(server, bh_take(&listing));
	return result;
}
