// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A remoteproc driver whose processor is played by programs of the same machine.
 *
 * It is the far end of the vrings. Each open of /dev/soft_processor is one endpoint of the
 * firmware, and waits until the processor runs. Its first write is a `struct rpmsg_ns_msg`, which
 * gives its address, and is announced unless its name is empty. Each later read or write is one
 * packet, and never waits. Once the processor has stopped, they fail with EPIPE.
 */
#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/poll.h>
#include <linux/remoteproc.h>
#include <linux/rpmsg/ns.h>
#include <linux/slab.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_ring.h>

#include "remoteproc_internal.h"

/* Few, so that a host runs out of them before it runs out of credit. */
#define BUFFERS 4
#define ALIGNMENT 16
#define PAYLOAD_BYTES 496
#define HAS_NAME_SERVICE 1

/* The vrings, in the order of their notify ids. */
enum { TO_LINUX, FROM_LINUX };

struct packet {
	u32 from, to, reserved;
	u16 len, flags;
	u8 payload[];
};

struct table {
	u32 version, entries, reserved[2], offset, type;
	struct fw_rsc_vdev vdev;
	struct fw_rsc_vdev_vring vrings[2];
} __packed;

struct endpoint {
	/* It is in `endpoints` from its first write until the processor stops. */
	struct list_head node;
	unsigned int boot;
	u32 address;
	/* The sender of its last packet, where its own go. */
	u32 peer;
};

static struct rproc *processor;
static DECLARE_WAIT_QUEUE_HEAD(changed);
/* Guards all below, and the vrings, which are freed when the processor stops. */
static DEFINE_MUTEX(lock);
static LIST_HEAD(endpoints);
static struct vring vrings[2];
/* Counts starts and stops, so it is odd while the processor runs. */
static unsigned int boot;

static u16 next_descriptor(const struct vring *ring)
{
	return ring->avail->ring[ring->used->idx % BUFFERS];
}

/* The next buffer that Linux has offered, if any. */
static struct packet *peek(int id)
{
	const struct vring *ring = &vrings[id];

	/* Acquire: pairs with the write barrier in virtqueue_add_split(). */
	if (smp_load_acquire(&ring->avail->idx) == ring->used->idx)
		return NULL;
	return phys_to_virt(ring->desc[next_descriptor(ring)].addr);
}

static void give_back(int id, u32 len)
{
	struct vring *ring = &vrings[id];
	vring_used_elem_t *used = &ring->used->ring[ring->used->idx % BUFFERS];

	used->id = next_descriptor(ring);
	used->len = len;
	/* Release: pairs with the read barrier in virtqueue_get_buf_ctx_split(). */
	smp_store_release(&ring->used->idx, ring->used->idx + 1);
	rproc_vq_interrupt(processor, id);
}

/* The next packet from Linux, if it is this endpoint's. Those for no endpoint are dropped. */
static struct packet *next_for(const struct endpoint *own)
{
	const struct endpoint *each;
	struct packet *packet;

	while ((packet = peek(FROM_LINUX))) {
		list_for_each_entry(each, &endpoints, node)
			if (each->address == packet->to)
				return each == own ? packet : NULL;
		give_back(FROM_LINUX, 0);
		wake_up(&changed);
	}
	return NULL;
}

static ssize_t send(u32 from, u32 to, const void *payload, size_t len)
{
	struct packet *packet = peek(TO_LINUX);

	if (!packet || to == RPMSG_ADDR_ANY)
		return -EAGAIN;
	*packet = (struct packet){ .from = from, .to = to, .len = len };
	memcpy(packet->payload, payload, len);
	give_back(TO_LINUX, sizeof(*packet) + len);
	return len;
}

static ssize_t create(struct endpoint *own, const struct rpmsg_ns_msg *service, size_t len)
{
	if (len != sizeof(*service))
		return -EINVAL;
	own->address = service->addr;
	list_add(&own->node, &endpoints);
	return service->name[0] ? send(own->address, RPMSG_NS_ADDR, service, len) : len;
}

static ssize_t endpoint_write(struct file *file, const char __user *from, size_t len, loff_t *at)
{
	struct endpoint *own = file->private_data;
	u8 payload[PAYLOAD_BYTES];
	ssize_t result;

	if (len > sizeof(payload))
		return -EMSGSIZE;
	if (copy_from_user(payload, from, len))
		return -EFAULT;
	mutex_lock(&lock);
	if (own->boot != boot)
		result = -EPIPE;
	else if (list_empty(&own->node))
		result = create(own, (void *)payload, len);
	else
		result = send(own->address, own->peer, payload, len);
	mutex_unlock(&lock);
	return result;
}

static ssize_t endpoint_read(struct file *file, char __user *into, size_t room, loff_t *at)
{
	struct endpoint *own = file->private_data;
	struct packet *packet;
	ssize_t result = -EAGAIN;

	mutex_lock(&lock);
	if (own->boot != boot) {
		result = -EPIPE;
	} else if ((packet = next_for(own))) {
		result = min_t(size_t, room, packet->len);
		if (copy_to_user(into, packet->payload, result))
			result = -EFAULT;
		own->peer = packet->from;
		give_back(FROM_LINUX, 0);
		/* The packet behind it may be another endpoint's. */
		wake_up(&changed);
	}
	mutex_unlock(&lock);
	return result;
}

static __poll_t endpoint_poll(struct file *file, poll_table *waiter)
{
	struct endpoint *own = file->private_data;
	bool is_readable;

	poll_wait(file, &changed, waiter);
	mutex_lock(&lock);
	is_readable = own->boot != boot || next_for(own);
	mutex_unlock(&lock);
	return is_readable ? EPOLLIN : 0;
}

static int endpoint_open(struct inode *inode, struct file *file)
{
	struct endpoint *own;
	unsigned int seen;

	if (wait_event_interruptible(changed, (seen = READ_ONCE(boot)) % 2))
		return -ERESTARTSYS;
	own = kmalloc(sizeof(*own), GFP_KERNEL);
	if (!own)
		return -ENOMEM;
	*own = (struct endpoint){ LIST_HEAD_INIT(own->node), seen, .peer = RPMSG_ADDR_ANY };
	file->private_data = own;
	return 0;
}

static int endpoint_release(struct inode *inode, struct file *file)
{
	struct endpoint *own = file->private_data;

	mutex_lock(&lock);
	list_del(&own->node);
	mutex_unlock(&lock);
	kfree(own);
	wake_up(&changed);
	return 0;
}

static const struct file_operations endpoint_operations = {
	.owner = THIS_MODULE,
	.open = endpoint_open,
	.release = endpoint_release,
	.read = endpoint_read,
	.write = endpoint_write,
	.poll = endpoint_poll,
};

static struct miscdevice endpoint_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "soft_processor",
	.fops = &endpoint_operations,
};

static int start_firmware(struct rproc_subdev *subdevice)
{
	const struct table *table = (void *)processor->table_ptr;
	size_t bytes = vring_size(BUFFERS, ALIGNMENT);
	int id;

	mutex_lock(&lock);
	for (id = TO_LINUX; id <= FROM_LINUX; id++)
		vring_init(&vrings[id], BUFFERS,
			   rproc_da_to_va(processor, table->vrings[id].da, bytes, NULL), ALIGNMENT);
	WRITE_ONCE(boot, boot + 1);
	mutex_unlock(&lock);
	wake_up(&changed);
	return 0;
}

static void stop_firmware(struct rproc_subdev *subdevice, bool has_crashed)
{
	mutex_lock(&lock);
	while (!list_empty(&endpoints))
		list_del_init(endpoints.next);
	WRITE_ONCE(boot, boot + 1);
	mutex_unlock(&lock);
	wake_up(&changed);
}

/* As the last subdevice, it starts after the vrings are ready, and stops before they go. */
static struct rproc_subdev firmware = { .start = start_firmware, .stop = stop_firmware };

static int start(struct rproc *rproc)
{
	rproc_add_subdev(rproc, &firmware);
	return 0;
}

static int stop(struct rproc *rproc)
{
	rproc_remove_subdev(rproc, &firmware);
	return 0;
}

static void kick(struct rproc *rproc, int id)
{
	wake_up(&changed);
}

/* The firmware's file can hold anything: there is no code to load, and the table is this one. */
static int parse_firmware(struct rproc *rproc, const struct firmware *file)
{
	const struct fw_rsc_vdev_vring vring = { FW_RSC_ADDR_ANY, ALIGNMENT, BUFFERS };
	struct table *table = kzalloc(sizeof(*table), GFP_KERNEL);

	if (!table)
		return -ENOMEM;
	table->version = table->entries = 1;
	table->offset = offsetof(struct table, type);
	table->type = RSC_VDEV;
	table->vdev.id = VIRTIO_ID_RPMSG;
	table->vdev.dfeatures = HAS_NAME_SERVICE;
	table->vdev.num_of_vrings = ARRAY_SIZE(table->vrings);
	table->vrings[TO_LINUX] = table->vrings[FROM_LINUX] = vring;
	rproc->table_ptr = rproc->cached_table = (void *)table;
	rproc->table_sz = sizeof(*table);
	return 0;
}

static int load(struct rproc *rproc, const struct firmware *file)
{
	return 0;
}

static const struct rproc_ops processor_operations = {
	.start = start,
	.stop = stop,
	.kick = kick,
	.parse_fw = parse_firmware,
	.load = load,
};

/* Remoteproc's own initialisers, as Kbuild renames them. */
int start_remoteproc(void);
int start_remoteproc_virtio(void);

/* The module cannot be unloaded, and a guest in which this fails ends. So nothing is undone. */
static int __init add_processor(void)
{
	struct platform_device *chip;
	int error = start_remoteproc() ?: start_remoteproc_virtio();

	if (error)
		return error;
	chip = platform_device_register_simple("soft-processor", PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(chip))
		return PTR_ERR(chip);
	processor = rproc_alloc(&chip->dev, "soft", &processor_operations, "soft-processor", 0);
	if (!processor)
		return -ENOMEM;
	processor->auto_boot = false;
	return dma_coerce_mask_and_coherent(&chip->dev, DMA_BIT_MASK(32)) ?:
		       rproc_add(processor) ?: misc_register(&endpoint_device);
}
module_init(add_processor);

MODULE_DESCRIPTION("A remote processor that programs play");
MODULE_LICENSE("Dual MIT/GPL");
