/* The device's calls, its timers, and the way of a received frame to the outbox and the parts. */
#include "pith_internal.h"

/* The largest plain acknowledgement, and the payload of LoRaWAN's slowest rates. */
#define MIN_BUFFER 11u

static const pith_timing_t default_timing = {500, 8000, 60000};

pith_status_t pith_init(pith_device_t *device, const pith_config_t *config, uint16_t first_seq)
{
    const pith_timing_t *timing = config->timing ? config->timing : &default_timing;
    pith_copy(device, NULL, sizeof *device);
    device->config = config;
    device->timing = timing;
    device->form = &pith_plain;
    device->next_seq = first_seq;
    device->jitter = (uint32_t)config->node << 16 | first_seq;
    if (!config->link || !config->send || !config->outbox || !config->transmit ||
        config->transmit_size < MIN_BUFFER ||
        (config->link->ordered && (!config->receive || config->receive_size < MIN_BUFFER)) ||
        timing->first_retry_ms - 1 >= PITH_MAX_WAIT_MS ||
        timing->max_retry_ms - 1 >= PITH_MAX_WAIT_MS ||
        timing->duplicate_window_ms - 1 >= PITH_MAX_WAIT_MS) {
        return PITH_MISUSE;
    }
    return PITH_OK;
}

void pith_add_part(pith_device_t *device, pith_part_t *part)
{
    pith_part_t **end = &device->parts;
    while (*end) end = &(*end)->next;
    *end = part;
}

void pith_signal(pith_device_t *device, unsigned signal, const pith_frame_t *frame)
{
    for (pith_part_t *part = device->parts; part; part = part->next) {
        part->handle(device, part, signal, frame);
    }
}

void pith_report(pith_device_t *device, pith_event_kind_t kind, const pith_frame_t *frame)
{
    const pith_config_t *config = device->config;
    pith_event_t event;
    pith_copy(&event, NULL, sizeof event);
    event.kind = kind;
    if (frame) {
        event.seq = (uint16_t)frame->seq;
        event.code = frame->code;
        event.payload = frame->body;
    }
    if (config->on_event) config->on_event(config->user, &event);
}

bool pith_is_due(pith_device_t *device, uint32_t at)
{
    uint32_t left = at - device->now;
    if (left == 0 || left >> 31) return true;
    if (left < device->wait) device->wait = left;
    return false;
}

uint32_t pith_next_delay(pith_device_t *device, pith_retry_t *retry)
{
    uint32_t wait = retry->wait ? 2 * retry->wait : device->timing->first_retry_ms;
    if (wait > device->timing->max_retry_ms) wait = device->timing->max_retry_ms;
    retry->wait = wait;
    /* Up to a quarter is added, so that devices that lost the gateway together spread out. */
    device->jitter = device->jitter * UINT32_C(1664525) + UINT32_C(1013904223);
    return wait + (wait * (device->jitter >> 24) >> 10);
}

void pith_arm(pith_device_t *device, pith_retry_t *retry)
{
    if (!retry->armed) retry->at = device->now + pith_next_delay(device, retry);
    retry->armed = true;
    pith_is_due(device, retry->at);
}

bool pith_fire(pith_device_t *device, pith_retry_t *retry)
{
    if (!retry->armed || !pith_is_due(device, retry->at)) return false;
    retry->armed = false;
    return true;
}

void pith_reset(pith_retry_t *retry)
{
    retry->armed = false;
    retry->wait = 0;
}

static void set_time(pith_device_t *device, uint32_t now)
{
    uint32_t ticks = (now - (device->now & ~UINT32_C(1023))) >> 10;
    for (size_t i = 0; i < sizeof device->rest; i++) {
        device->rest[i] = device->rest[i] > ticks ? (uint8_t)(device->rest[i] - ticks) : 0;
    }
    device->now = now;
}

uint32_t pith_poll(pith_device_t *device, uint32_t now_ms)
{
    uint32_t resting;
    set_time(device, now_ms);
    resting = device->rest[PITH_CURRENT_EIGHTH];
    device->wait = resting ? resting << 10 : PITH_MAX_WAIT_MS;
    pith_signal(device, PITH_SIGNAL_POLL, NULL);
    if (device->phase == PITH_PHASE_OPEN) pith_send_outbox(device);
    pith_flush(device);
    pith_signal(device, PITH_SIGNAL_POLLED, NULL);
    pith_flush(device);
    return device->wait;
}

bool pith_receive(pith_device_t *device, uint32_t now_ms, const uint8_t *bytes, size_t len)
{
    bool in_step;
    set_time(device, now_ms);
    in_step = device->config->link->read(device, bytes, len);
    pith_flush(device);
    return in_step;
}

void pith_answer(pith_device_t *device, uint32_t seq, uint16_t kind, uint8_t code)
{
    if (device->phase != PITH_PHASE_CONNECTING) pith_send_control(device, seq, kind, code);
}

static bool is_well_formed(const pith_frame_t *frame)
{
    unsigned kind = frame->kind;
    size_t len = frame->body.len;
    if ((kind & PITH_CONTROL) != PITH_CONTROL || kind > PITH_DISCONNECT) return true;
    if (kind == PITH_CONNACK) return len == 2;
    if (kind == PITH_SUBACK || kind == PITH_UNSUBACK) return len > 0;
    if (kind == PITH_PING || kind == PITH_PONG) return len == 0;
    return len <= 1;
}

void pith_handle_frame(pith_device_t *device, pith_frame_t *frame)
{
    unsigned kind = frame->kind;
    if (device->phase >= PITH_PHASE_CLOSING) return;
    frame->code = frame->body.len ? frame->body.data[0] : 0;
    if (!is_well_formed(frame)) {
        pith_report(device, PITH_EVENT_BAD_FRAME, NULL);
        return;
    }
    if (kind == PITH_PING) {
        pith_answer(device, frame->seq, PITH_PONG, 0);
    } else if (kind == PITH_DISCONNECT) {
        if (device->phase == PITH_PHASE_OPEN) pith_report(device, PITH_EVENT_DISCONNECTED, frame);
    } else if ((kind & PITH_CONTROL) == PITH_CONTROL) {
        pith_settle(device, frame);
    }
    pith_signal(device, PITH_SIGNAL_FRAME, frame);
}

uint32_t pith_link_lost(pith_device_t *device)
{
    device->received = device->skipping = 0;
    pith_restart_outbox(device);
    pith_signal(device, PITH_SIGNAL_LINK_LOST, NULL);
    return pith_next_delay(device, &device->redial);
}

bool pith_is_idle(const pith_device_t *device)
{
    return device->queued == 0;
}

uint8_t pith_put_topic(pith_writer_t *out, const char *topic)
{
    if (!topic || !*topic) return 0;
    pith_put_text(out, topic);
    return PITH_FLAG_TOPIC;
}

bool pith_split(const pith_frame_t *frame, pith_text_t *topic, pith_bytes_t *payload)
{
    pith_bytes_t taken;
    uint64_t len = 0;
    *payload = frame->body;
    if (frame->flags & PITH_FLAG_TOPIC && !pith_take_varint(payload, &len)) return false;
    if (!pith_take(payload, len, &taken)) return false;
    topic->data = (const char *)taken.data;
    topic->len = taken.len;
    return true;
}

pith_status_t pith_publish(pith_device_t *device, const pith_type_t *type, const void *value,
                           pith_qos_t qos, const char *topic, uint16_t *seq)
{
    uint16_t kind = (uint16_t)((unsigned)type->id << 2 | (unsigned)qos);
    pith_writer_t out;
    uint8_t flags;
    if ((unsigned)qos > PITH_QOS_2) return PITH_MISUSE;
    pith_begin_entry(device, &out);
    flags = pith_put_topic(&out, topic);
    if (!pith_put_payload(&out, type, value)) return PITH_MISFIT;
    return pith_end_entry(device, &out, kind, flags, seq);
}

pith_status_t pith_publish_bytes(pith_device_t *device, const char *topic, const void *bytes,
                                 size_t len, pith_qos_t qos, uint16_t *seq)
{
    pith_writer_t out;
    pith_begin_entry(device, &out);
    if ((unsigned)qos > PITH_QOS_2 || !pith_put_topic(&out, topic)) return PITH_MISUSE;
    pith_put_all(&out, bytes, len);
    return pith_end_entry(device, &out, (uint16_t)qos, PITH_FLAG_TOPIC, seq);
}
