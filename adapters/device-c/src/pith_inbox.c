/* Subscribing, and the receiving rules: each message is handed over once, and in order.
 *
 * Records do not outlive a boot, and messages are ignored until the first CONNACK, so a clean
 * start never finds a record to release. */
#include "pith_outbox.h"
#include "pith_stored.h"
#include "pith_timely.h"

enum { FREE, RELEASED, UNRELEASED };

/* This many later publishes release a QoS 2 publish whose PUBREL never came. */
#define RELEASE_AFTER 1024u
/* The records that matter on a link that does not reorder. */
#define KEPT_WHEN_ORDERED 512u
#define PUBREC_REPEATS 2u

/* 64-bit FNV-1a. The CRC would not do: one new message in 65,536 would pass for a copy. */
static uint64_t fingerprint(const pith_frame_t *frame, const pith_event_t *message)
{
    const uint64_t prime = UINT64_C(0x100000001B3);
    /* Topic and payload are neighbours in every form; only an empty topic is spelled two ways. */
    const uint8_t *content = (const uint8_t *)message->topic.data;
    size_t len = message->topic.len + message->payload.len;
    uint64_t hash = (UINT64_C(0xCBF29CE484222325) ^ frame->kind) * prime;
    hash = (hash ^ message->topic.len) * prime;
    for (size_t i = 0; i < len; i++) hash = (hash ^ content[i]) * prime;
    return hash;
}

static void release(const pith_device_t *device, pith_record_t *record)
{
    if (record->state != UNRELEASED) return;
    record->state = RELEASED;
    record->last_copy = device->now;
}

static void expire(const pith_device_t *device, pith_record_t *record)
{
    if (record->state == RELEASED &&
        device->now - record->last_copy >= device->timing->duplicate_window_ms) {
        record->state = FREE;
    }
}

static void count_publish(const pith_device_t *device, pith_inbox_t *inbox)
{
    for (size_t i = 0; i < inbox->record_count; i++) {
        pith_record_t *record = &inbox->records[i];
        if (record->age <= RELEASE_AFTER) record->age++;
        if (record->age > RELEASE_AFTER) release(device, record);
        if (record->age > KEPT_WHEN_ORDERED && device->config->link->ordered) record->state = FREE;
    }
}

/* The record that the publish matches. Without one, `spare` is a free record, or stays NULL. */
static const pith_record_t *find_record(const pith_device_t *device, pith_inbox_t *inbox,
                                        uint16_t seq, uint64_t hash, pith_record_t **spare)
{
    for (size_t i = 0; i < inbox->record_count; i++) {
        pith_record_t *record = &inbox->records[i];
        expire(device, record);
        if (record->state == FREE) {
            *spare = record;
        } else if (record->seq == seq && record->fingerprint == hash) {
            record->last_copy = device->now;
            return record;
        }
    }
    return NULL;
}

static bool archive(const pith_device_t *device, const pith_event_t *event, uint64_t mark)
{
    const pith_archive_t *hooks = device->inbox->archive;
    return !hooks || hooks->save(device->config->user, event, mark);
}

static void hand_over(pith_device_t *device, const pith_event_t *event)
{
    const pith_config_t *config = device->config;
    count_publish(device, device->inbox);
    device->inbox->verdict = PITH_UNTRIED;
    if (config->on_event) config->on_event(config->user, event);
}

/* Hands a QoS 1 or 2 publish over if it is new, and returns the code of its answer. */
static uint8_t accept(pith_device_t *device, pith_inbox_t *inbox, pith_event_t *event,
                      uint64_t hash)
{
    pith_long_receiver_t *receiver = inbox->receiver;
    uint64_t mark = hash ^ event->seq;
    pith_record_t *spare = NULL;
    const pith_record_t *original = find_record(device, inbox, event->seq, hash, &spare);
    uint8_t code = 0;
    if (original) return original->code;
    if (event->qos == PITH_QOS_2 && inbox->archive &&
        inbox->archive->has(device->config->user, mark)) {
        return 0;
    }
    /* What follows a refused publish must not get ahead of it. */
    if (inbox->refusing && (uint16_t)(event->seq - inbox->refused_seq - 1u) < PITH_WINDOW) {
        return PITH_CODE_QUOTA;
    }
    if (event->kind == PITH_EVENT_LONG_MESSAGE) {
        code = receiver ? receiver->assemble(device, event, hash) : (uint8_t)PITH_CODE_TOO_LARGE;
    }
    if (!code && !(spare && archive(device, event, mark))) code = PITH_CODE_QUOTA;
    inbox->refusing = code == PITH_CODE_QUOTA;
    inbox->refused_seq = event->seq;
    if (code) return code;
    if (event->kind == PITH_EVENT_LONG_MESSAGE) receiver->is_open = false;
    spare->fingerprint = hash;
    spare->last_copy = device->now;
    spare->seq = event->seq;
    spare->age = 0;
    spare->state = event->qos == PITH_QOS_2 ? UNRELEASED : RELEASED;
    spare->reminders = 0;
    event->verdict = &inbox->verdict;
    hand_over(device, event);
    spare->code = inbox->verdict >= PITH_UNREADABLE ? PITH_CODE_MALFORMED : 0;
    /* No PUBREL follows a refusal. */
    if (spare->code) spare->state = RELEASED;
    return spare->code;
}

static void take_publish(pith_device_t *device, pith_inbox_t *inbox, const pith_frame_t *frame)
{
    pith_deadlines_t *deadlines = device->deadlines;
    pith_event_t event;
    pith_bytes_t topic;
    uint64_t hash;
    uint8_t code = 0;
    bool is_whole;
    pith_copy(&event, NULL, sizeof event);
    is_whole = pith_split(frame, &event.topic, &event.payload);
    topic.data = (const uint8_t *)event.topic.data;
    topic.len = event.topic.len;
    if (!is_whole || !pith_is_utf8(topic)) {
        pith_report(device, PITH_EVENT_BAD_FRAME, NULL);
        return;
    }
    hash = fingerprint(frame, &event);
    event.kind = PITH_EVENT_MESSAGE;
    if (device->announced & PITH_TAKES_LONG && pith_take_prefix(&event.topic, PITH_LONG_PREFIX)) {
        event.kind = PITH_EVENT_LONG_MESSAGE;
    }
    event.seq = (uint16_t)frame->seq;
    event.message = frame->kind >> 2;
    event.qos = (pith_qos_t)(frame->kind & PITH_CONTROL);
    event.size = (uint32_t)event.payload.len;
    if (deadlines && deadlines->take_outcome(deadlines, &event)) {
        /* It needs no record, since only the first word on a publish counts. */
    } else if (event.qos != PITH_QOS_0) {
        code = accept(device, inbox, &event, hash);
    } else if (event.kind == PITH_EVENT_LONG_MESSAGE) {
        pith_report(device, PITH_EVENT_BAD_FRAME, NULL);
    } else if (archive(device, &event, 0)) {
        hand_over(device, &event);
    }
    if (event.qos != PITH_QOS_0 && code != PITH_INCOMPLETE) {
        pith_answer(device, frame->seq, event.qos == PITH_QOS_1 ? PITH_PUBACK : PITH_PUBREC, code);
    }
}

static void take_frame(pith_device_t *device, pith_inbox_t *inbox, const pith_frame_t *frame)
{
    if (frame->kind == PITH_PUBREL) {
        for (size_t i = 0; i < inbox->record_count; i++) {
            if (inbox->records[i].seq == frame->seq) release(device, &inbox->records[i]);
        }
        pith_answer(device, frame->seq, PITH_PUBCOMP, 0);
    } else if ((frame->kind & PITH_CONTROL) != PITH_CONTROL && device->has_connected) {
        /* Until then, messages belong to the session of an earlier boot. */
        take_publish(device, inbox, frame);
    }
}

static void poll_records(pith_device_t *device, pith_inbox_t *inbox)
{
    /* The sender's own repeat should come first. */
    uint32_t patience = 4 * device->timing->first_retry_ms;
    for (size_t i = 0; i < inbox->record_count; i++) {
        pith_record_t *record = &inbox->records[i];
        expire(device, record);
        while (record->state == UNRELEASED && record->reminders < PUBREC_REPEATS &&
               pith_is_due(device, record->last_copy + patience)) {
            pith_answer(device, record->seq, PITH_PUBREC, 0);
            record->reminders++;
            record->last_copy = device->now;
        }
    }
}

static pith_status_t queue_subscribe(pith_device_t *device, const pith_subscription_t *list,
                                     size_t count, uint16_t *seq)
{
    pith_writer_t out;
    pith_begin_entry(device, &out);
    for (size_t i = 0; i < count; i++) {
        if (!list[i].filter || (unsigned)list[i].qos > PITH_QOS_2) return PITH_MISUSE;
        pith_put_text(&out, list[i].filter);
        pith_put(&out, (uint8_t)list[i].qos);
    }
    return pith_end_entry(device, &out, PITH_SUBSCRIBE, 0, seq);
}

static pith_status_t queue_list(pith_device_t *device, pith_inbox_t *inbox)
{
    return queue_subscribe(device, inbox->subscriptions, inbox->subscription_count,
                           &inbox->subscribe_seq);
}

static bool is_subscribing(const pith_device_t *device, const pith_inbox_t *inbox)
{
    const uint8_t *entry = pith_find_entry(device, inbox->subscribe_seq);
    return entry && entry[ANSWER] == PITH_SUBACK;
}

static void handle(pith_device_t *device, pith_part_t *part, unsigned signal,
                   const pith_frame_t *frame)
{
    pith_inbox_t *inbox = (pith_inbox_t *)part;
    if (signal == PITH_SIGNAL_FRAME) take_frame(device, inbox, frame);
    if (signal == PITH_SIGNAL_POLLED && device->phase == PITH_PHASE_OPEN) {
        poll_records(device, inbox);
    }
    if (signal == PITH_SIGNAL_DATAGRAM || signal == PITH_SIGNAL_LINK_LOST) inbox->refusing = false;
    if (signal == PITH_SIGNAL_CONNECTED) {
        inbox->refusing = false;
        if (inbox->subscription_count && !is_subscribing(device, inbox)) {
            device->must_subscribe = true;
        }
    }
    /* The list fitted at the start, so it can only have to wait. */
    if (device->must_subscribe && queue_list(device, inbox) == PITH_OK) {
        device->must_subscribe = false;
        /* If only this poll's sending has made room, another poll must follow. */
        if (signal == PITH_SIGNAL_POLLED) device->wait = 0;
    }
}

pith_status_t pith_listen(pith_device_t *device, pith_inbox_t *inbox,
                          const pith_subscription_t *subscriptions, size_t subscription_count,
                          pith_record_t *records, size_t record_count)
{
    pith_status_t status;
    if (!device->has_session || device->inbox ||
        !(device->keeps_alive || device->announced & PITH_SLEEPS ||
          device->config->link->ordered)) {
        return PITH_MISUSE;
    }
    pith_copy(inbox, NULL, sizeof *inbox);
    pith_copy(records, NULL, record_count * sizeof *records);
    inbox->part.handle = handle;
    inbox->subscriptions = subscriptions;
    inbox->subscription_count = subscription_count;
    inbox->records = records;
    inbox->record_count = record_count;
    status = subscription_count ? queue_list(device, inbox) : PITH_OK;
    if (status != PITH_OK && status != PITH_BUSY) return status;
    /* If restored publishes fill the outbox, the first CONNACK asks for the list again. */
    device->inbox = inbox;
    pith_add_part(device, &inbox->part);
    return PITH_OK;
}

pith_status_t pith_subscribe(pith_device_t *device, const char *filter, pith_qos_t qos,
                             uint16_t *seq)
{
    pith_subscription_t subscription = {filter, qos};
    return device->inbox ? queue_subscribe(device, &subscription, 1, seq) : PITH_MISUSE;
}

pith_status_t pith_unsubscribe(pith_device_t *device, const char *filter, uint16_t *seq)
{
    pith_writer_t out;
    if (!device->inbox || !filter) return PITH_MISUSE;
    pith_begin_entry(device, &out);
    pith_put_text(&out, filter);
    return pith_end_entry(device, &out, PITH_UNSUBSCRIBE, 0, seq);
}

pith_status_t pith_read(const pith_event_t *event, const pith_type_t *type, void *value)
{
    pith_status_t status = PITH_MISUSE;
    if (event->kind != PITH_EVENT_MESSAGE) return status;
    if (event->message == type->id) status = pith_decode(type, event->payload, value);
    /* The application may try several types in turn, and one that fits is enough. */
    if (event->verdict && event->message && *event->verdict != PITH_ACCEPTED &&
        *event->verdict != PITH_DECLINED) {
        *event->verdict = status == PITH_OK ? PITH_ACCEPTED : PITH_UNREADABLE;
    }
    return status;
}

void pith_accept(const pith_event_t *event)
{
    if (event->verdict) *event->verdict = PITH_ACCEPTED;
}

void pith_refuse(const pith_event_t *event)
{
    if (event->verdict) *event->verdict = PITH_DECLINED;
}
