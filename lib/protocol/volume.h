/* The sources of binds that are the guest's own. A final slash marks a folder. */
#pragma once

/* Holds the paths that volume.proto lends. */
#define VOLUME_DIR "/bulkhead-volumes"

/* Stands for the root of the container that is being built, with the mounts that it has so far. */
#define VOLUME_OWN_ROOT VOLUME_DIR "/root"
