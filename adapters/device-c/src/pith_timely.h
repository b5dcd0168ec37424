/* Optional parts for data that ages and devices that rest: deadlines, notices and sleep.
 * Start each before the first poll. All that they are given must outlive the device. */
#ifndef PITH_TIMELY_H
#define PITH_TIMELY_H

#include "pith_long.h"
#include "pith_session.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Some 23 days: under half of the clock's turn. */
#define PITH_MAX_DEADLINE_S UINT32_C(2000000)
/* Filters for pith_listen: the first for confirmations, the second for announcements. */
#define PITH_OUTCOMES "$outcome/#"
#define PITH_FETCHES "$fetch/#"

typedef enum {
    PITH_DELIVERED,
    /* No word came in time. The message may still have arrived. */
    PITH_EXPIRED,
    PITH_FAILED,
    /* A newer message took its place, for a subscriber that wants only the latest. */
    PITH_SUPERSEDED,
    /* It was sent on at QoS 0, so nobody can acknowledge it. It may have arrived. */
    PITH_FORWARDED
} pith_outcome_t;

typedef struct {
    uint32_t now_ms;
    /* From 1 to PITH_MAX_DEADLINE_S. */
    uint32_t seconds;
    /* Delivered then means that the addressee has acknowledged it, not just the gateway. */
    bool confirm;
} pith_deadline_t;

/* The members of the next two structs are the library's own. */
typedef struct {
    uint32_t at;
    /* What the topic says, or 0 if the timer is free. */
    uint32_t seconds;
    uint16_t seq;
    bool confirm;
} pith_timer_t;

typedef struct pith_deadlines {
    pith_part_t part;
    pith_device_t *device;
    pith_timer_t *timers;
    size_t timer_count;
    bool (*take_outcome)(struct pith_deadlines *deadlines, const pith_event_t *message);
    pith_status_t (*watch)(struct pith_deadlines *deadlines, const uint8_t *entry, uint32_t now_ms,
                           uint32_t age_s);
    /* The device's form, and the one that takes its place to add LEFT frames. */
    const pith_form_t *inner;
    pith_form_t form;
    size_t set_aside;
} pith_deadlines_t;

/* Give it a timer for each publish that may wait for its outcome at once. */
PITH_MUST_USE pith_status_t pith_deadlines_start(pith_device_t *device, pith_deadlines_t *deadlines,
                                                 pith_timer_t *timers, size_t timer_count);

/* Queues a message at QoS 1 or 2 that gets one PITH_EVENT_OUTCOME by the deadline, and is not
 * sent after it. PITH_BUSY without a free timer. PITH_MISUSE with `confirm`, unless
 * PITH_OUTCOMES is in the list of pith_listen. */
PITH_MUST_USE pith_status_t pith_publish_by(pith_deadlines_t *deadlines,
                                            const pith_message_t *message,
                                            const pith_deadline_t *deadline, uint16_t *seq);

/* The same for a long message. */
PITH_MUST_USE pith_status_t pith_publish_long_by(pith_deadlines_t *deadlines,
                                                 pith_long_sender_t *sender,
                                                 const pith_message_t *message,
                                                 const pith_deadline_t *deadline, uint16_t *seq);

#define PITH_MAX_TAG 64

/* Offers a body of `body_size` bytes until the deadline. `tag` has no type: its bytes come back
 * when someone wants the body. Its outcome says whether the gateway got the offer. PITH_MISUSE
 * with `confirm`, or unless PITH_FETCHES is in the list of pith_listen. */
PITH_MUST_USE pith_status_t pith_announce(pith_deadlines_t *deadlines, const pith_message_t *tag,
                                          uint32_t body_size, const pith_deadline_t *deadline,
                                          uint16_t *seq);

/* If the event asks for an announced body, whose tag is its payload, writes the topic on which to
 * publish that body, as a C string. PITH_MISUSE for any other event. */
PITH_MUST_USE pith_status_t pith_read_fetch(const pith_event_t *event, char *topic, size_t room);

typedef struct {
    /* It lasts until the callback returns. */
    pith_text_t topic;
    /* 0 for a retained message, which is had by subscribing to its topic. */
    uint64_t id;
    uint64_t size;
    uint64_t age_s;
    /* 0 for no limit. */
    uint64_t validity_s;
} pith_notice_t;

/* Reads what a subscription to "$notify/BYTES/FILTER" brings in the place of a large message.
 * PITH_MISUSE for any other event. */
PITH_MUST_USE pith_status_t pith_read_notice(const pith_event_t *event, pith_notice_t *notice);

/* Asks for the message that a notice named, which comes as any other. Word that it is gone comes
 * at QoS 0, so pull again if nothing does. */
PITH_MUST_USE pith_status_t pith_pull(pith_device_t *device, uint64_t id, pith_qos_t qos,
                                      uint16_t *seq);

/* Whether the event says that a pulled message is no longer valid, and which. */
PITH_MUST_USE bool pith_read_gone(const pith_event_t *event, uint64_t *id);

/* Its members are the library's own. */
typedef struct {
    pith_part_t part;
    bool awake;
    bool asking;
    uint16_t first_ping;
    pith_retry_t retry;
} pith_sleep_t;

/* Has the gateway keep commands while the device sleeps. The device starts awake, and each waking
 * ends with one PITH_EVENT_MAY_SLEEP. Set the keep-alive to 0, or above the longest sleep.
 * PITH_MISUSE without a session. */
PITH_MUST_USE pith_status_t pith_use_sleep(pith_device_t *device, pith_sleep_t *sleep);

/* Fetches the commands that wait. Queueing anything does so too. */
void pith_wake(pith_sleep_t *sleep);

#ifdef __cplusplus
}
#endif

#endif
