/*
 * Usage: on-disk FOLDER SIZE_MIB BUNDLE LAYER...
 *
 * Runs a bundle with its root on a disk, through a supervisor, and exits with its status. A layer
 * that is missing from the folder is made. When the container prints the line "freeze", the disk
 * goes on with a further layer, named "next", and the container's input gets a line.
 */
#include <stdio.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "disk/stack.h"
#include "oci/spec.h"
#include "supervisor/client.h"

static Sandbox__V1__Disk disk = SANDBOX__V1__DISK__INIT;
static uint64_t size_bytes;
static struct bh_err err;
static int dir_fd;

static int call(const char *method, const void *message, void *reply)
{
	return supervisor_call_sandbox(dir_fd, method, message, NULL, reply, &err);
}

static int add_layer(const char *name)
{
	const struct disk_stack stack = { dir_fd, disk.layers, disk.n_layers };
	bh_auto(bh_closep) int fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL, 0600);

	if (fd >= 0 && disk_stack_new_top(&stack, fd, size_bytes, &err) < 0)
		return bh_err_result(&err);
	bh_strings_add(&disk.layers, &disk.n_layers, name);
	return 0;
}

static int start(Oci__Spec *spec, char *bundle, struct supervised *init)
{
	Sandbox__V1__CreateRequest create = SANDBOX__V1__CREATE_REQUEST__INIT;
	Sandbox__V1__ContainerRef container = SANDBOX__V1__CONTAINER_REF__INIT;
	Sandbox__V1__Config config = SANDBOX__V1__CONFIG__INIT;

	config.id = create.id = container.id = "on-disk";
	config.spec = create.spec = spec;
	config.dir = disk.folder;
	config.disk = &disk;
	config.engine = getenv("BULKHEAD_ENGINE");
	create.bundle = bundle;
	create.has_joined_output = create.joined_output = true;
	create.has_root_on_disk = create.root_on_disk = true;
	if (supervisor_spawn(dir_fd, config.id, &err) < 0 || call("Start", &config, NULL) < 0 ||
	    supervisor_create(dir_fd, &create, init, &err) < 0)
		return bh_err_result(&err);
	return call("StartContainer", &container, NULL);
}

static int follow(const struct supervised *init)
{
	FILE *output = fdopen(init->streams.fd[STDOUT_FILENO], "r");
	char line[256];

	bh_set_nonblocking(fileno(output), false);
	while (fgets(line, sizeof(line), output)) {
		if (!bh_streq(line, "freeze\n"))
			bh_write_all(STDOUT_FILENO, line, strlen(line));
		else if (add_layer("next") < 0 || call("SetDisk", &disk, NULL) < 0)
			return bh_err_result(&err);
		else
			bh_write_all(init->streams.fd[STDIN_FILENO], "\n", 1);
	}
	return 0;
}

static int run(Oci__Spec *spec, char *bundle)
{
	Sandbox__V1__ProcessRef process = SANDBOX__V1__PROCESS_REF__INIT;
	bh_auto(bh_message_freep) Sandbox__V1__Exit *exit = NULL;
	bh_auto(bh_message_freep) Disk__Usage *usage = NULL;
	struct supervised init = SUPERVISED_NONE;

	if (start(spec, bundle, &init) < 0 || follow(&init) < 0)
		return bh_err_result(&err);
	process.number = init.number;
	if (call("Wait", &process, &exit) < 0 || call("MeasureDisk", NULL, &usage) < 0)
		return bh_err_result(&err);
	fprintf(stderr, "used %d of %d MiB\n", (int)(usage->used_bytes / BH_MIB),
		(int)(usage->size_bytes / BH_MIB));
	return (int)exit->status;
}

int main(int argc, char **argv)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	struct bh_err stop_err;
	int result;

	if (argc < 5)
		return 2;
	disk.folder = argv[1];
	dir_fd = open(argv[1], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	size_bytes = strtoull(argv[2], NULL, 10) * BH_MIB;
	result = oci_spec_load(open(argv[3], O_PATH | O_CLOEXEC), &spec, &err);
	for (int i = 4; i < argc && result == 0; i++)
		result = add_layer(argv[i]);
	if (result == 0)
		result = run(spec, argv[3]);
	if (supervisor_stop(dir_fd, &stop_err) < 0 && result >= 0)
		result = bh_refuse(&err, stop_err.code, "%s", stop_err.text);
	if (result < 0)
		fprintf(stderr, "on-disk: %s\n", err.text);
	return result < 0 ? 125 : result;
}
