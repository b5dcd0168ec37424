/* Deadlines: a publish stops at its own, says what is left of it, and ends in one outcome. */
#include "pith_outbox.h"
#include "pith_timely.h"

/* The varint of PITH_MAX_DEADLINE_S. */
#define MAX_LEFT_BODY 3u
/* What a length prefix adds to a LEFT in a datagram, and to any frame at most. */
#define LEFT_PREFIX 2u
#define MAX_PREFIX 4u

static pith_timer_t *find_timer(const pith_deadlines_t *deadlines, uint16_t seq)
{
    for (size_t i = 0; i < deadlines->timer_count; i++) {
        pith_timer_t *timer = &deadlines->timers[i];
        if (timer->seconds && timer->seq == seq) return timer;
    }
    return NULL;
}

static pith_timer_t *free_timer(const pith_deadlines_t *deadlines)
{
    for (size_t i = 0; i < deadlines->timer_count; i++) {
        if (!deadlines->timers[i].seconds) return &deadlines->timers[i];
    }
    return NULL;
}

/* Stops the publish if it still goes on, and tells the application. */
static void conclude(pith_device_t *device, pith_timer_t *timer, pith_outcome_t outcome)
{
    pith_frame_t frame = {timer->seq, PITH_PUBACK, 0, PITH_CODE_FAILURE, {NULL, 0}};
    uint8_t *entry = pith_find_entry(device, timer->seq);
    timer->seconds = 0;
    if (entry && pith_is_ordered(entry)) pith_give_up(device, entry, &frame);
    frame.code = (uint8_t)outcome;
    pith_report(device, PITH_EVENT_OUTCOME, &frame);
}

static bool take_outcome(pith_deadlines_t *deadlines, const pith_event_t *message)
{
    static const char *const words[] = {"delivered", "expired", "failed", "superseded",
                                        "forwarded"};
    pith_text_t topic = message->topic;
    pith_timer_t *timer;
    uint64_t tag;
    if (message->kind != PITH_EVENT_MESSAGE || !pith_take_prefix(&topic, "$outcome/") ||
        !pith_take_level(&topic, &tag) || topic.len || tag > UINT16_MAX) {
        return false;
    }
    timer = find_timer(deadlines, (uint16_t)tag);
    for (unsigned i = 0; timer && timer->confirm && i <= PITH_FORWARDED; i++) {
        pith_text_t word = {(const char *)message->payload.data, message->payload.len};
        if (pith_take_prefix(&word, words[i]) && !word.len) {
            conclude(deadlines->device, timer, (pith_outcome_t)i);
            break;
        }
    }
    return true;
}

static size_t left_size(pith_device_t *device, uint32_t seq, size_t len)
{
    pith_frame_t left = {seq, PITH_LEFT, 0, 0, {NULL, len}};
    return device->deadlines->inner->size(device, &left) + LEFT_PREFIX;
}

/* Room for a LEFT is set aside from the first sending on, since the publishes of a datagram
 * must still fit one when they are repeated. */
static bool pack(pith_device_t *device, const pith_frame_t *frame)
{
    pith_deadlines_t *deadlines = device->deadlines;
    const pith_form_t *inner = deadlines->inner;
    bool is_publish = (frame->kind & PITH_CONTROL) != PITH_CONTROL;
    const pith_timer_t *timer = is_publish ? find_timer(deadlines, (uint16_t)frame->seq) : NULL;
    size_t wanted = timer ? left_size(device, frame->seq, MAX_LEFT_BODY) : 0;
    uint8_t body[MAX_LEFT_BODY];
    pith_writer_t out = {body, sizeof body, 0};
    pith_frame_t left = {frame->seq, PITH_LEFT, 0, 0, {body, 0}};
    uint32_t seconds;
    if (!device->packed) deadlines->set_aside = 0;
    wanted += deadlines->set_aside;
    if (wanted && device->packed &&
        !pith_has_room(device, wanted + MAX_PREFIX + inner->size(device, frame))) {
        return false;
    }
    deadlines->set_aside = wanted;
    seconds = timer ? (timer->at - device->now + 999) / 1000 : 0;
    if (!timer || seconds >= timer->seconds) return inner->pack(device, frame);
    pith_put_varint(&out, seconds);
    left.body.len = out.len;
    inner->pack(device, &left);
    deadlines->set_aside -= left_size(device, frame->seq, out.len);
    if (inner->pack(device, frame)) return true;
    /* A serial line takes one frame at a time, and so does a publish that fills the link. */
    pith_flush(device);
    return inner->pack(device, frame);
}

/* Starts a timer for an entry, by what its topic says. */
static pith_status_t watch(pith_deadlines_t *deadlines, const uint8_t *entry, uint32_t now_ms,
                           uint32_t age_s)
{
    pith_timer_t *timer = free_timer(deadlines);
    pith_frame_t frame = pith_entry_frame(entry);
    pith_text_t topic;
    pith_bytes_t payload;
    uint64_t seconds;
    if (!timer) return PITH_BUSY;
    if (!pith_split(&frame, &topic, &payload)) return PITH_MALFORMED;
    pith_take_prefix(&topic, PITH_LONG_PREFIX);
    timer->confirm = pith_take_prefix(&topic, "$confirm/");
    if (timer->confirm || pith_take_prefix(&topic, "$announce/")
            ? !pith_take_level(&topic, &seconds)
            : !pith_take_prefix(&topic, "$deadline/")) {
        return PITH_MALFORMED;
    }
    if (!pith_take_level(&topic, &seconds) || seconds - 1 >= PITH_MAX_DEADLINE_S) {
        return PITH_MALFORMED;
    }
    timer->seq = (uint16_t)frame.seq;
    timer->seconds = (uint32_t)seconds;
    timer->at = now_ms + (age_s < seconds ? timer->seconds - age_s : 0) * 1000;
    return PITH_OK;
}

static void handle(pith_device_t *device, pith_part_t *part, unsigned signal,
                   const pith_frame_t *frame)
{
    pith_deadlines_t *deadlines = (pith_deadlines_t *)part;
    if (signal == PITH_SIGNAL_SETTLED && frame->kind <= PITH_PUBREC) {
        pith_timer_t *timer = find_timer(deadlines, (uint16_t)frame->seq);
        bool refused = frame->code >= PITH_CODE_FAILURE;
        if (timer && (refused || !timer->confirm)) {
            conclude(device, timer, refused ? PITH_FAILED : PITH_DELIVERED);
        }
    }
    if (signal != PITH_SIGNAL_POLL && signal != PITH_SIGNAL_POLLED) return;
    for (size_t i = 0; i < deadlines->timer_count; i++) {
        pith_timer_t *timer = &deadlines->timers[i];
        if (timer->seconds && pith_is_due(device, timer->at)) conclude(device, timer, PITH_EXPIRED);
    }
    pith_flush(device);
}

static bool listens_to(const pith_device_t *device, const char *filter)
{
    for (size_t i = 0; device->inbox && i < device->inbox->subscription_count; i++) {
        pith_text_t listed = pith_text(device->inbox->subscriptions[i].filter);
        if (pith_take_prefix(&listed, filter) && !listed.len) return true;
    }
    return false;
}

/* Writes what goes before the topic. `announced` is the size of a body on offer, or NULL. */
static pith_status_t make_prefix(const pith_deadlines_t *deadlines, const pith_deadline_t *deadline,
                                 const uint32_t *announced, char *prefix)
{
    const pith_device_t *device = deadlines->device;
    pith_writer_t out = {(uint8_t *)prefix, PITH_PREFIX_ROOM, 0};
    if (deadline->seconds - 1 >= PITH_MAX_DEADLINE_S) return PITH_MISUSE;
    if (announced) {
        if (deadline->confirm || !listens_to(device, PITH_FETCHES)) return PITH_MISUSE;
        pith_put_string(&out, "$announce/");
        pith_put_level(&out, *announced);
    } else if (deadline->confirm) {
        if (!listens_to(device, PITH_OUTCOMES)) return PITH_MISUSE;
        pith_put_string(&out, "$confirm/");
        pith_put_level(&out, (uint16_t)device->next_seq);
    } else {
        pith_put_string(&out, "$deadline/");
    }
    pith_put_level(&out, deadline->seconds);
    pith_put(&out, 0);
    /* The number may have come round to one that still waits for its confirmation. */
    return free_timer(deadlines) && !find_timer(deadlines, (uint16_t)device->next_seq) ? PITH_OK
                                                                                     : PITH_BUSY;
}

static pith_status_t publish(pith_deadlines_t *deadlines, const pith_message_t *message,
                             const pith_deadline_t *deadline, const uint32_t *announced,
                             uint16_t *seq)
{
    pith_device_t *device = deadlines->device;
    char prefix[PITH_PREFIX_ROOM];
    pith_status_t status = make_prefix(deadlines, deadline, announced, prefix);
    pith_writer_t out;
    uint16_t kind;
    if (!pith_kind_of(message, &kind)) return PITH_MISUSE;
    if (status != PITH_OK) return status;
    if (!message->type && message->size > PITH_MAX_FRAME) return PITH_TOO_LONG;
    pith_begin_entry(device, &out);
    pith_put_joined(&out, NULL, prefix, message->topic);
    if (!message->type) {
        pith_put_all(&out, message->value, (size_t)message->size);
    } else if (!pith_put_payload(&out, message->type, message->value)) {
        return PITH_MISFIT;
    }
    status = pith_end_entry(device, &out, kind, TIMED | PITH_FLAG_TOPIC, seq);
    return status == PITH_OK ? watch(deadlines, out.data, deadline->now_ms, 0) : status;
}

pith_status_t pith_publish_by(pith_deadlines_t *deadlines, const pith_message_t *message,
                              const pith_deadline_t *deadline, uint16_t *seq)
{
    return publish(deadlines, message, deadline, NULL, seq);
}

pith_status_t pith_announce(pith_deadlines_t *deadlines, const pith_message_t *tag,
                            uint32_t body_size, const pith_deadline_t *deadline, uint16_t *seq)
{
    if (tag->type) return PITH_MISUSE;
    if (tag->size > PITH_MAX_TAG || body_size > PITH_MAX_BODY) return PITH_TOO_LONG;
    return publish(deadlines, tag, deadline, &body_size, seq);
}

pith_status_t pith_publish_long_by(pith_deadlines_t *deadlines, pith_long_sender_t *sender,
                                   const pith_message_t *message, const pith_deadline_t *deadline,
                                   uint16_t *seq)
{
    const uint8_t *entry = deadlines->device->config->outbox + deadlines->device->queued;
    char prefix[PITH_PREFIX_ROOM];
    pith_status_t status = make_prefix(deadlines, deadline, NULL, prefix);
    if (status == PITH_OK) status = pith_queue_head(sender, message, prefix, TIMED, seq);
    return status == PITH_OK ? watch(deadlines, entry, deadline->now_ms, 0) : status;
}

pith_status_t pith_deadlines_start(pith_device_t *device, pith_deadlines_t *deadlines,
                                   pith_timer_t *timers, size_t timer_count)
{
    if (device->deadlines || !timer_count) return PITH_MISUSE;
    pith_copy(deadlines, NULL, sizeof *deadlines);
    pith_copy(timers, NULL, timer_count * sizeof *timers);
    deadlines->part.handle = handle;
    deadlines->device = device;
    deadlines->timers = timers;
    deadlines->timer_count = timer_count;
    deadlines->take_outcome = take_outcome;
    deadlines->watch = watch;
    deadlines->inner = device->form;
    deadlines->form = *device->form;
    deadlines->form.pack = pack;
    device->form = &deadlines->form;
    device->deadlines = deadlines;
    device->announced |= PITH_ALL_OUTCOMES;
    pith_add_part(device, &deadlines->part);
    return PITH_OK;
}
