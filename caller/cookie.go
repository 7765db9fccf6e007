package caller

import "strings"

// anonymousCookies lists the cookies that no application tells its users apart by, and that change
// between the attempts of one browser. A * stands for any text.
//
// A pattern must not be wider than its vendor's names. AWSELB is a load balancer's stickiness,
// while AWSELBAuthSessionCookie-0 is a login.
var anonymousCookies = [...]string{
	// Analytics, advertising, experiments and monitoring.
	`_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utm* __gads __gpi __eoi FPID FPLC FPAU FPGSID AMP_TOKEN
	_fbp _fbc _uetsid _uetvid _uetmsclkid _clck _clsk _ttp _tt_enable_cookie ttcsid ttcsid_* _pin_unauth _epik _derived_epik
	_scid _scid_r _sctr _rdt_uuid _rdt_cid _twclid li_fat_id ln_or cto_bundle cto_bidid __qca __kla_id _mkto_trk
	_hj* _pk_* _ym_* Hm_lvt_* Hm_lpvt_* HMACCOUNT CNZZDATA* UM_distinctid sensorsdata2015jssdkcross
	ajs_anonymous_id ajs_user_id ajs_group_id analytics_session_id analytics_session_id.last_access
	mp_*_mixpanel ph_*_posthog AMP_* amplitude_id* _hp2_* _sp_id.* _sp_ses.* rl_anonymous_id rl_page_init_* fs_uid fs_lua
	__hstc __hssc __hssrc hubspotutk intercom-id-* intercom-session-* intercom-device-id-* __zlcmid sbjs_* tk_ai tk_qs
	AMCV_* AMCVS_* kndctr_* s_cc s_sq s_vi s_fid s_ecid s_nr s_ppv mbox at_check utag_main utag_main_*
	optimizelyEndUserId optimizelySession _vwo_* _vis_opt_* _cs_id _cs_s _cs_c _shopify_y _shopify_s _shopify_sa_*
	_dd_s ai_user ai_session dtCookie* dtPC* dtLatC* dtSa* rxVisitor* rxvt* RT ADRUM ADRUM_* NREUM NRAGENT`,
	// Consent.
	`OptanonConsent OptanonAlertBoxClosed eupubconsent-v2 euconsent-v2 addtl_consent usprivacy CookieConsent
	cookieconsent_status cookie_consent cookieyes-consent cookielawinfo-* viewed_cookie_policy CookieScriptConsent
	cc_cookie cmplz_* didomi_token _iub_cs-* osano_consentmanager* notice_behavior notice_preferences notice_gdpr_prefs
	borlabs-cookie consentUUID FCCDCF FCNEC _tracking_consent`,
	// Content delivery networks, bot management and fraud detection.
	`__cf_bm __cflb __cfruid __cfduid __cfseq __cfwaitingroom* _cfuvid cf_clearance cf_chl_* cf_ob_info cf_use_ob
	_abck ak_bmsc bm_sz bm_sv bm_mi bm_s bm_so bm_ss bm_lso AKA_A2 akavpau_* akaalb_* akacd_*
	incap_ses_* visid_incap_* nlbi_* reese84 ___utmvc datadome _px _px2 _px3 _pxvid __pxvid _pxhd _pxde _pxff_* pxcts
	aws-waf-token TS01* KP_UIDz KP_UIDz-ssn __ddg* _GRECAPTCHA acw_tc cdn_sec_tc __stripe_mid __stripe_sid forterToken`,
	// The stickiness of load balancers.
	`AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB GOOGAPPUID
	ARRAffinity ARRAffinitySameSite ApplicationGatewayAffinity ApplicationGatewayAffinityCORS ASLBSA ASLBSACORS
	TiPMix x-ms-routing-name BIGipServer* INGRESSCOOKIE SERVERID SERVERCORSID SRVNAME ROUTEID __VCAP_ID__
	heroku-session-affinity DO-LB X-Oracle-BMC-LBS-Route`,
	// Tokens against cross-site forgery, which some frameworks set anew with each response.
	`XSRF-TOKEN CSRF-TOKEN csrftoken csrf_token csrf_cookie_name _csrf _xsrf`,
}

type cookiePattern struct {
	prefix, suffix string
	wild           bool
}

// cookiePatterns has the anonymous cookies by their first byte.
var cookiePatterns = func() (index [256][]cookiePattern) {
	for _, list := range anonymousCookies {
		for entry := range strings.FieldsSeq(list) {
			prefix, suffix, wild := strings.Cut(entry, "*")
			index[entry[0]] = append(index[entry[0]], cookiePattern{prefix, suffix, wild})
		}
	}
	return index
}()

// CookieIdentifies reports whether the cookie with this name may say who the caller is. It is false only for
// the known cookies of analytics, consent banners, CDNs, bot management, load balancers and CSRF defences.
func CookieIdentifies(name string) bool {
	// Rails and Laravel name the session after the application, so _hjem_session is not Hotjar's.
	if name == "" || strings.HasSuffix(name, "_session") && name != "ai_session" {
		return true
	}
	for _, known := range cookiePatterns[name[0]] {
		rest, begins := strings.CutPrefix(name, known.prefix)
		if begins && (rest == "" || known.wild) && strings.HasSuffix(rest, known.suffix) {
			return false
		}
	}
	return true
}
