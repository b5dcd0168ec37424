/* A device: it numbers what it publishes, sends it, and repeats it until it is answered.
 *
 * Times are milliseconds on a clock that never goes back; it may wrap. One device is for one
 * thread, and no function here may be called from an interrupt. */
#ifndef PITH_DEVICE_H
#define PITH_DEVICE_H

#include "pith_payload.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The longest wait that pith_poll gives. Polling once in 24 days is the least that works. */
#define PITH_MAX_WAIT_MS UINT32_C(3600000)
/* Outbox bytes that a frame takes besides its payload and any topic. */
#define PITH_ENTRY_OVERHEAD 11

typedef enum { PITH_QOS_0, PITH_QOS_1, PITH_QOS_2 } pith_qos_t;

typedef enum {
    /* The final answer to the QoS 1 or 2 publish `seq`. A `code` from 0x80 is a refusal. */
    PITH_EVENT_PUBLISHED,
    /* The publish `seq` met a quota, and will be repeated. */
    PITH_EVENT_DEFERRED,
    /* A message that is no copy. It is acknowledged after this event, unless pith_read could not
     * read it or pith_refuse was called. */
    PITH_EVENT_MESSAGE,
    /* `code` is 1 if the gateway had kept the session. Repeat any pith_subscribe. */
    PITH_EVENT_CONNECTED,
    /* The CONNECT was refused with `code`. The device goes on trying, with backoff. */
    PITH_EVENT_REFUSED,
    /* The gateway has no session for the device, or ended it. It connects again if it can. */
    PITH_EVENT_DISCONNECTED,
    /* Nothing came for two keep-alives. It connects again; on TCP, close the connection. */
    PITH_EVENT_SILENT,
    /* `payload` has a code for each filter: the granted QoS, or a refusal. */
    PITH_EVENT_SUBSCRIBED,
    PITH_EVENT_UNSUBSCRIBED,
    /* A frame was dropped as damaged, forged, malformed or larger than the receive buffer. */
    PITH_EVENT_BAD_FRAME,
    /* A frame stayed unsent: the cipher or the counter's storage failed, or the key is used up. */
    PITH_EVENT_SEAL_FAILED,
    /* As PITH_EVENT_MESSAGE, but the payload is the `size` bytes in the receiver's storage. */
    PITH_EVENT_LONG_MESSAGE,
    /* The one verdict on the publish `seq`, which had a deadline. `code` is a pith_outcome_t. */
    PITH_EVENT_OUTCOME,
    /* All is answered, and the gateway has no more commands. */
    PITH_EVENT_MAY_SLEEP
} pith_event_kind_t;

/* What it points to lasts only until the callback returns. */
typedef struct {
    pith_event_kind_t kind;
    uint8_t code;
    uint16_t seq;
    /* The id of a message's type; 0 for opaque bytes. */
    uint16_t message;
    pith_qos_t qos;
    /* Empty for the message's own topic with this node. */
    pith_text_t topic;
    pith_bytes_t payload;
    /* Of a message's payload, long or not. */
    uint32_t size;
    /* The library's own: where the answer to a message is noted. NULL in an event that you make. */
    uint8_t *verdict;
} pith_event_t;

/* A publish, for the calls that add something to it. */
typedef struct {
    /* NULL for bytes without a schema, which need a topic. */
    const pith_type_t *type;
    /* A struct of that type, or `size` bytes. A long message has only a size. */
    const void *value;
    uint32_t size;
    /* NULL for the message's own. */
    const char *topic;
    pith_qos_t qos;
} pith_message_t;

/* Each from 1 to PITH_MAX_WAIT_MS. A slow link needs longer times, at both ends. */
typedef struct {
    /* The wait before the first repeat: 500 by default. It doubles with each further one. */
    uint32_t first_retry_ms;
    /* 8,000 by default. Keep it well below the gateway's duplicate window. */
    uint32_t max_retry_ms;
    /* How long a received message is remembered: 60,000 by default. */
    uint32_t duplicate_window_ms;
} pith_timing_t;

typedef struct pith_link pith_link_t;
/* UDP, or any radio that keeps packets apart. */
extern const pith_link_t pith_datagrams;
extern const pith_link_t pith_tcp;
/* COBS frames on a serial line. */
extern const pith_link_t pith_serial;

/* It must outlive the device, and may lie in flash. */
typedef struct {
    uint16_t node;
    const pith_link_t *link;
    /* Sends one datagram, or all these bytes of a stream. What it cannot send counts as lost.
     * It must not call the library. */
    void (*send)(void *user, const uint8_t *bytes, size_t len);
    /* Optional. It may queue frames, but not call pith_poll, pith_receive or pith_link_lost. */
    void (*on_event)(void *user, const pith_event_t *event);
    /* Optional. Keeps the `first_seq` for the next boot; called at most once in 256 frames. */
    void (*store_seq)(void *user, uint16_t seq);
    void *user;
    /* Frames wait here until they are sent and answered. */
    uint8_t *outbox;
    size_t outbox_size;
    /* One transmission is put together here, so none is larger. At least 11 bytes. */
    uint8_t *transmit;
    size_t transmit_size;
    /* For TCP, serial and sealing: holds the largest frame that may arrive. At least 11 bytes. */
    uint8_t *receive;
    size_t receive_size;
    /* NULL for the defaults. */
    const pith_timing_t *timing;
} pith_config_t;

/* The members of the next four structs are the library's own. */
typedef struct {
    uint32_t at;
    uint32_t wait;
    bool armed;
} pith_retry_t;

typedef struct pith_device pith_device_t;
typedef struct pith_frame pith_frame_t;

typedef struct {
    /* The bytes of a transmission with just this frame. It reads no byte of the body. */
    size_t (*size)(pith_device_t *device, const pith_frame_t *frame);
    /* Adds the frame to the transmission. False if that must be flushed first. */
    bool (*pack)(pith_device_t *device, const pith_frame_t *frame);
    /* Handles the frames of a datagram. False if one was damaged, which drops the rest. */
    bool (*read)(pith_device_t *device, const uint8_t *bytes, size_t len);
} pith_form_t;

/* An optional part. The device reaches its code only through this, so the linker leaves out
 * the parts that are never started. */
typedef struct pith_part {
    struct pith_part *next;
    void (*handle)(pith_device_t *device, struct pith_part *part, unsigned signal,
                   const pith_frame_t *frame);
} pith_part_t;

struct pith_device {
    uint8_t phase;
    bool has_session;
    bool keeps_alive;
    bool has_connected;
    bool must_subscribe;
    /* For each eighth of the numbers, the ticks of 1,024 ms that it must still rest.
     * The last is for the current eighth, as it was when the counter entered it. */
    uint8_t rest[9];
    uint16_t reserved;
    /* Its high half matters only to sealed frames. */
    uint32_t next_seq;
    const pith_form_t *form;
    const pith_config_t *config;
    const pith_timing_t *timing;
    pith_part_t *parts;
    uint32_t now;
    uint32_t wait;
    uint32_t jitter;
    uint32_t last_sent;
    size_t queued;
    size_t packed;
    size_t unprefixed;
    size_t received;
    size_t skipping;
    pith_retry_t retry;
    pith_retry_t redial;
    /* What the optional parts tell each other. */
    pith_status_t (*admit)(pith_device_t *device, uint8_t *entry);
    struct pith_keeper *keeper;
    struct pith_inbox *inbox;
    struct pith_deadlines *deadlines;
    /* The flags of the CONNECT, but for clean start, and those of its CONNACK. */
    uint8_t announced;
    uint8_t agreed;
    bool sealed;
    bool sends_long;
    bool keeps_session;
    bool defers_connect;
    bool has_backlog;
};

/* `first_seq` is the number last given to `store_seq` or, lacking one, a random number that
 * differs from boot to boot. PITH_MISUSE if the configuration lacks something. */
PITH_MUST_USE pith_status_t pith_init(pith_device_t *device, const pith_config_t *config,
                                      uint16_t first_seq);

/* Checks and queues `value`, a struct of this type; pith_poll sends it. A NULL `topic` is the
 * message's own. `seq`, unless NULL, gets the number that its events will carry. */
PITH_MUST_USE pith_status_t pith_publish(pith_device_t *device, const pith_type_t *type,
                                         const void *value, pith_qos_t qos, const char *topic,
                                         uint16_t *seq);

/* Queues bytes without a schema. PITH_MISUSE without a topic. */
PITH_MUST_USE pith_status_t pith_publish_bytes(pith_device_t *device, const char *topic,
                                               const void *bytes, size_t len, pith_qos_t qos,
                                               uint16_t *seq);

/* Sends what is due, and returns how long the device may sleep if nothing arrives. Call it
 * after queueing and after receiving; calling it more often does no harm. */
uint32_t pith_poll(pith_device_t *device, uint32_t now_ms);

/* Takes in one datagram, or the next bytes of a stream. False when a TCP stream is out of
 * step: close it, and call pith_link_lost. */
PITH_MUST_USE bool pith_receive(pith_device_t *device, uint32_t now_ms, const uint8_t *bytes,
                                size_t len);

/* Notes that the stream closed or could not be opened, and returns how long to wait before
 * opening another. Poll again once that is open: what was unanswered is then repeated. */
PITH_MUST_USE uint32_t pith_link_lost(pith_device_t *device);

/* Whether all that was queued has been sent and, where that is due, answered. */
PITH_MUST_USE bool pith_is_idle(const pith_device_t *device);

/* Paces readings without drift. */
typedef struct {
    uint32_t period_ms;
    uint32_t next_ms;
} pith_sampler_t;

/* The first reading is due at once. A period of 0 is taken as 1. */
void pith_sampler_start(pith_sampler_t *sampler, uint32_t now_ms, uint32_t period_ms);

/* True once in each period. Periods that were slept through are not made up for. */
PITH_MUST_USE bool pith_sampler_due(pith_sampler_t *sampler, uint32_t now_ms);

/* The time until the next reading, or `at_most` if that is less. */
PITH_MUST_USE uint32_t pith_sampler_wait(const pith_sampler_t *sampler, uint32_t now_ms,
                                         uint32_t at_most);

#ifdef __cplusplus
}
#endif

#endif
