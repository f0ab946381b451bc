#include "vmm/snapshot/snapshot.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "vmm/engine.h"

static int measure_layers(struct snapshots *snapshots, struct bh_err *err)
{
	struct page_map *map = &snapshots->map;

	while (map->layer_count < VM_LAYERS_MAX && snapshots->layer_fds[map->layer_count] >= 0) {
		off_t size = lseek(snapshots->layer_fds[map->layer_count], 0, SEEK_END);

		if (size < 0)
			return bh_fail(err, errno, "measure its memory");
		map->layer_pages[map->layer_count++] = size / VM_PAGE_BYTES;
	}
	return 0;
}

int snapshot_read(struct snapshots *snapshots, const struct launch *launch, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	bh_auto(bh_closep) int fd = launch->fds[LAUNCH_SNAPSHOT];

	if (fd < 0)
		return 0;
	memcpy(snapshots->layer_fds, &launch->fds[LAUNCH_FIRST_LAYER],
	       sizeof(snapshots->layer_fds));
	if (bh_read_fd(fd, CONTROL_STATE_BYTES_MAX, &packed, err) < 0)
		return bh_wrap(err, "read its state");
	snapshots->source = machine__state__unpack(NULL, packed.size, packed.data);
	if (!snapshots->source)
		return bh_refuse(err, EBADMSG, "its state is damaged");
	snapshots->paused = true;
	return measure_layers(snapshots, err)
		       ?: page_map_decode(&snapshots->map, snapshots->source->memory, err);
}

int snapshot_load_memory(struct snapshots *snapshots, const struct page_areas *ram, bool share,
			 struct bh_err *err)
{
	int result = share ? pages_map(ram, &snapshots->map, snapshots->layer_fds, false, err)
			   : pages_copy(ram, &snapshots->map, snapshots->layer_fds, err);

	for (size_t i = 0; i < VM_LAYERS_MAX; i++)
		bh_closep(&snapshots->layer_fds[i]);
	if (!share)
		page_map_free(&snapshots->map);
	return result;
}

int snapshot_pause(struct snapshots *snapshots, struct engine *engine, struct bh_err *err)
{
	if (!snapshots->paused && engine->ops->pause(engine, err) < 0)
		return bh_wrap(err, "pause the guest");
	snapshots->paused = true;
	return 0;
}

int snapshot_load_devices(struct snapshots *snapshots, struct engine *engine, struct bh_err *err)
{
	if (snapshots->source && engine->ops->load_devices(engine, err) < 0)
		return bh_wrap(err, "restore the guest's devices");
	bh_message_free(bh_take(&snapshots->source));
	return 0;
}

int snapshot_resume(struct snapshots *snapshots, struct engine *engine, struct bh_err *err)
{
	if (snapshot_load_devices(snapshots, engine, err) < 0)
		return bh_err_result(err);
	if (snapshots->paused && engine->ops->resume(engine, err) < 0)
		return bh_wrap(err, "resume the guest");
	snapshots->paused = false;
	page_map_free(&snapshots->sent);
	return 0;
}

static int plan_memory(struct snapshots *snapshots, struct engine *engine, uint32_t lost_layers,
		       struct control_snapshot *header, struct bh_err *err)
{
	struct page_areas ram = engine->ops->memory(engine);
	bh_auto(bh_freep) uint64_t *changed =
		bh_alloc(pages_count(&ram) / 64 + 1, sizeof(*changed));
	struct page_map *map = &snapshots->sent;

	if (engine->ops->find_changes(engine, changed, err) < 0)
		return bh_err_result(err);
	page_map_free(map);
	pages_survey(&ram, &snapshots->map, changed, map);
	header->kept_layers = page_map_add_layer(map, lost_layers);
	header->layer_bytes = map->layer_pages[map->layer_count - 1] * VM_PAGE_BYTES;
	return 0;
}

static int send_state(struct control_snapshot *header, const Machine__State *state, int fd,
		      struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	int result;

	bh_message_pack(state, &packed);
	header->state_bytes = packed.size;
	result = bh_write_all(fd, header, sizeof(*header))
			 ?: bh_write_all(fd, packed.data, packed.size);
	return result < 0 ? bh_fail(err, -result, "send the guest's state") : 0;
}

int snapshot_send(struct snapshots *snapshots, struct engine *engine, uint32_t lost_layers, int fd,
		  struct bh_err *err)
{
	bh_auto(bh_message_freep) Machine__State *state =
		bh_message_new(&machine__state__descriptor);
	struct page_areas ram = engine->ops->memory(engine);
	struct control_snapshot header = { 0 };

	if (!snapshots->paused || snapshots->source)
		return bh_refuse(err, EBUSY,
				 "only a guest that has run and is paused can be saved");
	/* Reading a vCPU's state can make KVM write to memory, so memory comes last. */
	if (engine->ops->save_state(engine, state, header.board, err) < 0 ||
	    plan_memory(snapshots, engine, lost_layers, &header, err) < 0)
		return bh_err_result(err);
	state->memory = page_map_encode(&snapshots->sent);
	return send_state(&header, state, fd, err) ?: pages_send(&ram, &snapshots->sent, fd, err);
}

/*
 * The pages that were just saved become the new layer's. So the guest shares them with its forks,
 * and only what it writes from now on is private again, which is how the next snapshot finds it.
 */
int snapshot_map_layer(struct snapshots *snapshots, struct engine *engine, int fd,
		       struct bh_err *err)
{
	struct page_areas ram = engine->ops->memory(engine);
	struct page_map *sent = &snapshots->sent;
	int layer_fds[VM_LAYERS_MAX];

	if (sent->layer_count == 0 || fd < 0 || !engine->ops->remapped)
		return bh_refuse(err, EINVAL, "there is no layer of memory to map");
	for (unsigned i = 0; i < VM_LAYERS_MAX; i++)
		layer_fds[i] = i == sent->layer_count - 1 ? fd : -1;
	if (pages_map(&ram, sent, layer_fds, true, err) < 0) {
		bh_error("the guest cannot go on from its snapshot: %s", err->text);
		_exit(ENGINE_EXIT_FAILED);
	}
	engine->ops->remapped(engine);
	page_map_free(&snapshots->map);
	snapshots->map = *sent;
	*sent = (struct page_map){ 0 };
	return 0;
}
