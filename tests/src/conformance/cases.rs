//! The list of cases, from which every runner makes its tests.
//!
//! `xtask` includes this file, so it holds only macros.

/// Calls a macro with `topic: [case, ...],` for each topic, after `argument;` if there is one.
#[macro_export]
macro_rules! with_cases {
    ($callback:ident $(, $argument:ident)?) => {
        $crate::all_cases! { plain $callback [$($argument;)?] }
    };
}

/// As [`with_cases`], for the runners whose plots are in exposed memory.
#[macro_export]
macro_rules! with_exposed_cases {
    ($callback:ident $(, $argument:ident)?) => {
        $crate::all_cases! { exposed $callback [$($argument;)?] }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! select_cases {
    ($kind:ident $callback:ident $arguments:tt $($topic:ident {
        $(plain: [$($plain:ident,)*],)?
        $(both: [$($both:ident,)*],)?
        $(exposed: [$($exposed:ident,)*],)?
    })*) => {
        $crate::select_cases! {
            @$kind $callback $arguments
            [$($topic: [$($($plain,)*)? $($($both,)*)?],)*]
            [$($topic: [$($($both,)*)? $($($exposed,)*)?],)*]
        }
    };
    (@plain $callback:ident [$($arguments:tt)*] [$($plain:tt)*] $exposed:tt) => {
        $callback! { $($arguments)* $($plain)* }
    };
    (@exposed $callback:ident [$($arguments:tt)*] $plain:tt [$($exposed:tt)*]) => {
        $callback! { $($arguments)* $($exposed)* }
    };
}

/// Each case runs with its plots in segments (`plain`), in exposed memory, or both.
#[doc(hidden)]
#[macro_export]
macro_rules! all_cases {
    ($($selection:tt)*) => {
        $crate::select_cases! {
            $($selection)*
            allocation {
                plain: [
                    memory_is_zeroed_and_reused,
                    freeing_leaves_the_neighbours_alone,
                    a_local_pointer_works_for_whoever_is_sent_it,
                    one_full_rank_fails_the_allocation_on_all,
                    limits_are_errors_that_name_them,
                    only_a_whole_live_allocation_is_freed,
                ],
            }
            atomics {
                plain: [
                    ranks_that_disagree_get_no_domain,
                ],
                both: [
                    every_operation_follows_a_model,
                    contended_counters_reach_the_exact_total,
                    release_and_acquire_hand_data_round_a_ring,
                    they_wake_a_wait_for_a_signal,
                    bad_ones_change_nothing,
                ],
                exposed: [
                    read_only_and_stale_words_are_refused,
                ],
            }
            bad_messages {
                plain: [
                    an_unknown_number_comes_back,
                    a_wrong_state_or_payload_type_comes_back,
                    no_error_hides_another,
                    a_reply_that_cannot_be_sent_comes_back,
                    a_missing_endpoint_is_refused,
                    one_over_a_limit_is_refused,
                    a_request_has_one_reply_and_a_reply_none,
                ],
            }
            bad_shapes {
                both: [
                    those_that_the_caller_can_tell,
                ],
                exposed: [
                    read_only_and_stale_memory,
                    one_piece_outside_an_exposure_stops_them_all,
                ],
            }
            bad_transfers {
                plain: [
                    forged_and_overflowing_pointers,
                    a_pending_handle_of_another_client,
                ],
                both: [
                    ranges_that_leave_the_allocation,
                    empty_operations_do_nothing,
                    a_bad_signal_stops_its_data_too,
                    memory_of_the_wrong_rank,
                ],
            }
            collective_data {
                plain: [
                    each_matches_a_loop_from_every_root_around_the_ballots_limit,
                    each_matches_a_loop_over_several_work_areas,
                    every_operator_matches_a_loop,
                    floats_have_the_same_bits_on_every_rank,
                    ranks_that_disagree_all_get_an_error_and_go_on,
                    one_ranks_bad_arguments_fail_on_all,
                    buffers_of_the_wrong_length_are_refused,
                    a_receiver_that_is_short_of_room_fails_all_and_hears_its_need,
                    each_matches_a_loop_with_its_buffers_in_the_segment,
                ],
            }
            collectives {
                plain: [
                    nobody_leaves_a_barrier_before_all_arrive,
                    a_split_barrier_allows_work_between_its_phases,
                    overlapping_barriers_retire_in_any_order,
                    a_mismatch_fails_on_every_rank_and_then_passes,
                    only_context_zero_calls_collectives,
                    quiesce_outlasts_long_chains_of_forwards,
                    a_split_quiesce_outlasts_them_too,
                    finish_runs_every_message_and_is_no_failure,
                ],
            }
            completion {
                both: [
                    a_put_awaited_as_a_future_wakes_its_task_once,
                    flush_completes_puts_whose_handles_were_dropped,
                    a_scope_takes_more_transfers_than_there_are_descriptors,
                    a_fence_orders_a_flag_behind_its_data,
                ],
            }
            counters {
                plain: [
                    messages_are_counted_by_kind,
                    collectives_and_chunks_are_counted_on_context_zero,
                ],
            }
            exposure {
                exposed: [
                    one_byte_past_either_end_is_refused,
                    a_constant_is_put_from_and_got_from_but_not_put_into,
                    a_pointer_stays_stale_when_its_place_is_reused,
                    the_limit_is_an_error_that_gives_the_memory_back,
                    empty_memory_has_no_byte_to_reach,
                    memory_inside_its_owner_is_refused,
                    refused_data_raises_no_signal,
                ],
            }
            flushes {
                both: [
                    groups_end_in_order_and_after_their_members,
                    a_group_of_nothing_has_ended,
                ],
            }
            forwarding {
                plain: [
                    a_forwarded_flood_keeps_its_order,
                    deferred_requests_leave_in_order_until_their_room_runs_out,
                    a_request_that_runs_again_holds_back_those_behind_it,
                    a_request_runs_again_only_from_a_later_poll,
                    requests_can_be_answered_later,
                ],
            }
            freed_blocks {
                plain: [
                    a_symmetric_one_is_refused_by_every_operation,
                    a_local_one_never_reaches_its_successor,
                ],
            }
            handlers {
                plain: [
                    hints_are_honoured_or_refused,
                    a_narrower_range_of_contexts_takes_precedence,
                    registration_refuses_what_is_taken_or_out_of_range,
                    handlers_are_registered_while_others_dispatch,
                ],
            }
            longs {
                plain: [
                    an_empty_one_delivers_any_destination_unchanged,
                ],
                both: [
                    data_has_landed_when_the_handler_runs,
                    try_forms_and_replies_carry_up_to_the_limit,
                ],
            }
            messages {
                plain: [
                    shorts_carry_every_argument_count,
                    mediums_carry_every_size_up_to_the_limit,
                    typed_payloads_arrive_whole,
                    floods_keep_their_order,
                    a_message_to_oneself_runs_from_a_poll,
                    a_bare_rank_means_its_context_zero,
                    prepared_messages_leave_only_when_committed,
                    try_forms_refuse_without_sending,
                    streams_arrive_as_ordered_pieces,
                ],
            }
            mixed_paths {
                exposed: [
                    a_fence_orders_any_flag_behind_any_data,
                    the_last_of_fenced_puts_to_one_place_stays,
                    any_signal_follows_any_data,
                ],
            }
            posts {
                plain: [
                    work_runs_in_order_on_its_context,
                    quiesce_waits_for_work_that_runs_again,
                    bad_or_excess_work_is_refused,
                ],
            }
            shapes {
                plain: [
                    indexed_lengths_need_not_divide_each_other,
                ],
                both: [
                    random_ones_follow_a_plain_loop,
                    peer_completion_runs_once_behind_the_data,
                    fences_order_them_with_plain_puts,
                ],
            }
            signals {
                both: [
                    data_is_visible_once_the_signal_is,
                    additions_from_everyone_wrap_and_none_is_lost,
                ],
            }
            teams {
                plain: [
                    splits_take_tied_keys_opt_outs_singletons_and_reversals,
                    lists_make_teams_and_a_bad_one_fails_on_all,
                    nested_teams_outlive_their_parents,
                    collectives_on_several_teams_overlap_and_retire_in_any_order,
                    a_freed_name_stays_stale_past_4096_teams,
                    one_rank_with_no_room_for_a_team_fails_the_split_on_all,
                ],
            }
            transfers {
                both: [
                    blocking,
                    with_handles,
                    in_scopes,
                    source_reused_before_a_flush,
                    source_reused_after_local_completion,
                    source_reused_inside_a_scope,
                    values_of_one_to_eight_bytes,
                ],
            }
        }
    };
}
