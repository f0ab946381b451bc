/*
 * A virtio balloon that never inflates and only takes free page reports (virtio 1.2, section
 * 5.5.6.7): the pages that the guest reports go back to the host. Guest RAM is mapped privately.
 */
#pragma once

#include "virtio/device.h"

struct virtio_device *virtio_balloon_new(struct bh_loop *loop);
