/* Short frames, and what sealed ones share with them: the head and the length prefix. */
#include "pith_forms.h"
#include "pith_internal.h"

#define MAX_ID 16383u
#define LAST_SHORT_TYPE 14u
#define LAST_SHORT_ID 2047u

void pith_put_head(pith_writer_t *out, unsigned form, const pith_frame_t *frame, uint16_t node)
{
    unsigned qos = frame->kind & PITH_CONTROL, id = frame->kind >> 2;
    unsigned first = form | qos << 4;
    if (frame->flags || id == 0 || id > (qos == PITH_CONTROL ? LAST_SHORT_TYPE : LAST_SHORT_ID)) {
        pith_put(out, (uint8_t)first);
        pith_put(out, frame->flags);
        pith_put_varint(out, id);
    } else if (qos == PITH_CONTROL || id < 8) {
        pith_put(out, (uint8_t)(first | id));
    } else {
        pith_put_u16(out, (uint16_t)((first | 8) << 8 | id));
    }
    pith_put_varint(out, node);
}

bool pith_take_head(pith_bytes_t *in, pith_frame_t *frame, uint16_t *node)
{
    unsigned qos = in->data[0] >> 4 & 3;
    uint64_t id = in->data[0] & 15, number;
    bool is_long = id == 0;
    pith_bytes_t start;
    if (!pith_take(in, is_long || (id >= 8 && qos != PITH_CONTROL) ? 2 : 1, &start)) return false;
    frame->flags = is_long ? start.data[1] : 0;
    if (is_long) {
        if (!pith_take_varint(in, &id) || id > MAX_ID) return false;
    } else if (start.len == 2) {
        id = pith_u16_at(start.data) & LAST_SHORT_ID;
    } else if (id > LAST_SHORT_TYPE) {
        return false;
    }
    /* The gateway sends no batches, so the topic's is the one flag that a device knows. */
    if (frame->flags > (qos != PITH_CONTROL || id == PITH_COMMAND >> 2 ? PITH_FLAG_TOPIC : 0)) {
        return false;
    }
    if (!pith_take_varint(in, &number) || number > UINT16_MAX) return false;
    frame->kind = (uint16_t)(id << 2 | qos);
    *node = (uint16_t)number;
    return true;
}

static size_t prefix_len(size_t size)
{
    return size < 0x80 ? 2 : size < 0x4000 ? 3 : 4;
}

size_t pith_size_on_link(const pith_device_t *device, size_t size)
{
    return device->config->link->needs_lengths ? prefix_len(size) + size : size;
}

static void add_prefix(pith_device_t *device, uint8_t *at, size_t size)
{
    pith_writer_t out = {at, prefix_len(size), 0};
    pith_put(&out, PITH_PREFIX);
    pith_put_varint(&out, size);
    device->packed += out.len;
}

bool pith_begin_packing(pith_device_t *device, size_t size, pith_writer_t *out)
{
    bool follows = device->packed && !device->config->link->needs_lengths;
    size_t needed = pith_size_on_link(device, size);
    if (follows) needed += prefix_len(device->unprefixed);
    if (!pith_has_room(device, needed)) return false;
    out->data = device->config->transmit + device->packed + (needed - size);
    out->room = size;
    out->len = 0;
    return true;
}

void pith_end_packing(pith_device_t *device, const pith_writer_t *out)
{
    uint8_t *end = device->config->transmit + device->packed;
    if (device->config->link->needs_lengths) {
        add_prefix(device, end, out->len);
    } else if (device->packed) {
        /* The frame before is no longer the last, and moves up to make room for its prefix. */
        uint8_t *before = end - device->unprefixed;
        memmove(before + prefix_len(device->unprefixed), before, device->unprefixed);
        add_prefix(device, before, device->unprefixed);
    }
    device->packed += out->len;
    device->unprefixed = out->len;
}

bool pith_take_frame(pith_bytes_t *datagram, pith_bytes_t *frame)
{
    uint64_t size = datagram->len;
    if (datagram->data[0] < PITH_SHORT) {
        return size >= 2 && pith_u16_at(datagram->data) >= PITH_MIN_FRAME &&
               pith_take(datagram, pith_u16_at(datagram->data), frame);
    }
    if (datagram->data[0] == PITH_PREFIX &&
        !(pith_take(datagram, 1, frame) && pith_take_varint(datagram, &size))) {
        return false;
    }
    return size && size <= PITH_MAX_FRAME && pith_take(datagram, size, frame) &&
           frame->data[0] >= PITH_SHORT;
}

/* For a QoS 0 publish with a short head, from a node whose own varint takes two bytes. */
static bool has_narrow_seq(unsigned first, uint16_t node)
{
    return (first & 0x30) == 0 && (first & 15) != 0 && node > 127;
}

static void put_start(const pith_device_t *device, const pith_frame_t *frame, pith_writer_t *out)
{
    uint8_t head[PITH_MAX_HEAD];
    pith_writer_t start = {head, sizeof head, 0};
    pith_put_head(&start, PITH_SHORT, frame, device->config->node);
    pith_put_all(out, head, start.len);
    if (!has_narrow_seq(head[0], device->config->node)) pith_put(out, (uint8_t)(frame->seq >> 8));
    pith_put(out, (uint8_t)frame->seq);
}

static size_t bare_size(const pith_device_t *device, const pith_frame_t *frame)
{
    pith_writer_t counter = {NULL, 0, 0};
    put_start(device, frame, &counter);
    return counter.len + frame->body.len + 2;
}

static size_t short_size(pith_device_t *device, const pith_frame_t *frame)
{
    return pith_size_on_link(device, bare_size(device, frame));
}

static bool pack_short(pith_device_t *device, const pith_frame_t *frame)
{
    pith_writer_t out;
    if (!pith_begin_packing(device, bare_size(device, frame), &out)) return false;
    put_start(device, frame, &out);
    pith_put_all(&out, frame->body.data, frame->body.len);
    pith_put_u16(&out, (uint16_t)~pith_crc(out.data, out.len));
    pith_end_packing(device, &out);
    return true;
}

static bool read_one(pith_device_t *device, pith_bytes_t in)
{
    unsigned first = in.data[0];
    pith_frame_t frame;
    pith_bytes_t seq;
    uint16_t node;
    if (first < PITH_SHORT) return pith_plain.read(device, in.data, in.len);
    /* Sealed frames are for other nodes. */
    if (first >= PITH_SEALED) return first != PITH_PREFIX;
    if (in.len < 3) return false;
    in.len -= 2;
    if ((pith_crc(in.data, in.len) ^ pith_u16_at(in.data + in.len)) != 0xFFFFu ||
        !pith_take_head(&in, &frame, &node) ||
        !pith_take(&in, has_narrow_seq(first, node) ? 1 : 2, &seq)) {
        return false;
    }
    frame.seq = seq.len == 1 ? seq.data[0] : pith_u16_at(seq.data);
    frame.body = in;
    if (node == device->config->node) pith_handle_frame(device, &frame);
    return true;
}

static bool read_short(pith_device_t *device, const uint8_t *bytes, size_t len)
{
    pith_bytes_t datagram = {bytes, len}, frame;
    while (datagram.len) {
        if (!pith_take_frame(&datagram, &frame) || !read_one(device, frame)) return false;
    }
    return true;
}

bool pith_is_fresh(const pith_device_t *device)
{
    return device->form == &pith_plain && !device->parts && !device->queued;
}

pith_status_t pith_use_short(pith_device_t *device)
{
    static const pith_form_t form = {short_size, pack_short, read_short};
    if (!pith_is_fresh(device)) return PITH_MISUSE;
    device->form = &form;
    return PITH_OK;
}
